"""Short training runs against PyTorch: shared, tied and frozen weights, masks, accumulation, moving
averages and resuming. The argument is the program built from training_runs.cc, which has the same
models.

Where gradgraph accumulates batches, PyTorch trains on their concatenation.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import optim
from torch.nn import functional
from torch.optim import swa_utils

from command import Command, Report

EPOCH_COUNT, BATCH_SIZE, EXAMPLE_COUNT = 4, 4, 15
EMA_DECAY = 0.8


def make_dense(name, inputs, outputs):
    return {f"{name}.weights": torch.randn(inputs, outputs), f"{name}.bias": torch.randn(outputs)}


def apply_dense(parameters, name, x):
    return x @ parameters[f"{name}.weights"] + parameters[f"{name}.bias"]


class Tied:
    accumulate = 2

    def __init__(self):
        labels = torch.randint(7, (EXAMPLE_COUNT, 5))
        labels[torch.rand(labels.shape) < 0.4] = -100
        labels[:BATCH_SIZE] = -100
        self.data = {"tokens": torch.randint(7, labels.shape), "labels": labels}
        self.trained = {"embedding.table": torch.randn(7, 4), **make_dense("shared", 4, 4)}
        self.state = {}
        self.optimizer = optim.AdamW(self.trained.values(), lr=0.05)
        self.schedule = optim.lr_scheduler.CosineAnnealingLR(self.optimizer, 8)

    def compute_loss(self, batch, is_training):
        table = self.trained["embedding.table"]
        hidden = table[batch["tokens"]]
        for _ in range(2):
            hidden = apply_dense(self.trained, "shared", hidden).tanh()
        logits = (hidden @ table.T).flatten(0, 1)
        return functional.cross_entropy(logits, batch["labels"].flatten(), label_smoothing=0.1)

    def update(self):
        self.optimizer.step()
        self.schedule.step()


class Frozen:
    accumulate = 1

    def __init__(self):
        self.data = {"x": torch.randn(EXAMPLE_COUNT, 3), "targets": torch.randn(EXAMPLE_COUNT, 2)}
        self.trained = make_dense("trunk", 3, 4) | make_dense("head", 4, 2)
        self.state = {}
        for name, affine in [("frozen", self.state), ("norm", self.trained)]:
            affine |= {f"{name}.scale": torch.randn(4), f"{name}.offset": torch.randn(4)}
            self.state |= {f"{name}.mean": torch.randn(4), f"{name}.variance": torch.rand(4) + 1}
        self.optimizer = optim.SGD(self.trained.values(), lr=0.05, momentum=0.9)

    def normalize(self, name, x, is_training):
        values = self.trained | self.state
        parts = [values[f"{name}.{part}"] for part in ("mean", "variance", "scale", "offset")]
        return functional.batch_norm(x, *parts, training=is_training)

    def compute_loss(self, batch, is_training):
        trunk = self.normalize("frozen", apply_dense(self.trained, "trunk", batch["x"]), False)
        outputs = apply_dense(
            self.trained, "head", self.normalize("norm", trunk.tanh(), is_training)
        )
        return functional.mse_loss(outputs, batch["targets"])

    def update(self):
        torch.nn.utils.clip_grad_value_(self.trained.values(), 0.5)
        self.optimizer.step()


class Masked:
    accumulate = 3

    def __init__(self):
        mask = torch.rand(EXAMPLE_COUNT, 2) * (torch.rand(EXAMPLE_COUNT, 2) < 0.5)
        mask[BATCH_SIZE : 2 * BATCH_SIZE] = 0
        self.data = {
            "x": torch.randn(EXAMPLE_COUNT, 3),
            "targets": torch.randn(mask.shape),
            "mask": mask,
        }
        self.trained = make_dense("head", 3, 2)
        self.state = {}
        self.optimizer = optim.Adam(self.trained.values(), lr=0.05)

    def compute_loss(self, batch, is_training):
        outputs = apply_dense(self.trained, "head", batch["x"])
        errors = functional.huber_loss(outputs, batch["targets"], reduction="none")
        penalty = 0.05 * self.trained["head.weights"].square().sum()
        return (
            (errors * batch["mask"]).sum() / batch["mask"].sum() + outputs.square().mean() + penalty
        )

    def update(self):
        self.optimizer.step()


def train(model):
    """Returns the final parameters and state, each epoch's validation loss, and the averages."""
    shared = torch.nn.ParameterList(values.detach() for values in model.trained.values())
    average_function = swa_utils.get_ema_multi_avg_fn(EMA_DECAY)
    averaged = swa_utils.AveragedModel(shared, multi_avg_fn=average_function)
    for parameter in model.trained.values():
        parameter.requires_grad_()
    pending, validation_losses = [], []
    for _ in range(EPOCH_COUNT):
        for indices in torch.arange(EXAMPLE_COUNT).split(BATCH_SIZE):
            pending.append(indices)
            if len(pending) < model.accumulate:
                continue
            batch = {name: values[torch.cat(pending)] for name, values in model.data.items()}
            pending.clear()
            model.optimizer.zero_grad()
            model.compute_loss(batch, True).backward()
            model.update()
            averaged.update_parameters(shared)
        validation_losses.append(model.compute_loss(model.data, False).item())
    trained = model.trained | model.state | {"validation_loss": torch.tensor(validation_losses)}
    averages = dict(zip(model.trained, averaged.module, strict=True)) | model.state
    return {f"trained.{name}": values for name, values in trained.items()} | {
        f"averaged.{name}": values for name, values in averages.items()
    }


def main(program):
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    with Report() as report:
        for name, model in [("tied", Tied()), ("frozen", Frozen()), ("masked", Masked())]:
            with tempfile.TemporaryDirectory() as temporary, report.case(name):
                directory = Path(temporary)
                for key, values in (model.data | model.trained | model.state).items():
                    np.save(directory / f"{key}.npy", values.numpy())
                expected = train(model)
                for mode in ("uninterrupted", "resumed"):
                    Command(program, directory)(name, mode, directory)
                    for key, values in expected.items():
                        actual = np.load(directory / f"{key}.npy")
                        report.compare(
                            f"{name}, {mode}: {key}", actual, values.detach().numpy(), 1e-9
                        )


if __name__ == "__main__":
    main(sys.argv[1])
