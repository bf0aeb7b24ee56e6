"""Checks that each kind of PyTorch export either trains as PyTorch does or is refused.

usage: torch_exports.py GRADGRAPH [MODEL...]
"""

import logging
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as functional
from torch import nn

from command import Command, Report

EXPORTS = {
    "torchscript": {"dynamo": False},
    "torchscript-unfolded": {"dynamo": False, "do_constant_folding": False},
    "dynamo": {"dynamo": True},
    "dynamo-unoptimized": {"dynamo": True, "optimize": False},
}
LEARNING_RATE, STEP_COUNT = 0.1, 3


class Model(nn.Module):
    """`function` takes the model and an input of shape [2, 3, 4]. Plain tensors become buffers."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            if isinstance(member, nn.Module | nn.Parameter):
                setattr(self, name, member)
            else:
                self.register_buffer(name, member)

    def forward(self, x):
        return self.function(self, x)


def make_linear(bias=True):
    return nn.Linear(4, 4, bias)


def randomize(model):
    for value in model.state_dict().values():
        if value.is_floating_point():
            value += 0.2 * torch.rand_like(value)
    return model


def make_zero_bias():
    layer = make_linear()
    nn.init.zeros_(layer.bias)
    return Model(lambda m, x: m.fc(x[:, 0]), fc=layer)


def make_tied():
    model = Model(
        lambda m, x: m.head(m.emb((x > 0).sum(-1))),
        emb=nn.Embedding(5, 4),
        head=nn.Linear(4, 5, False),
    )
    model.head.weight = model.emb.weight
    return model


def make_equal_layers():
    model = Model(
        lambda m, x: m.b(m.a(x).tanh()) + m.c(x),
        a=make_linear(False),
        b=make_linear(False),
        c=make_linear(False),
    )
    for layer in model.b, model.c:
        layer.load_state_dict(model.a.state_dict())
    return model


def make_encoder():
    return nn.Sequential(nn.TransformerEncoderLayer(4, 2, 8, 0, "gelu", batch_first=True))


# For each model, the exports besides "dynamo-unoptimized" that must train without a refusal.
ALL = list(EXPORTS)
TORCHSCRIPT = ALL[:2]
MODELS = {
    "mlp": (lambda: nn.Sequential(make_linear(), nn.GELU(), nn.Flatten(), nn.Linear(12, 2)), ALL),
    "cnn": (
        lambda: randomize(
            nn.Sequential(
                nn.Conv1d(3, 4, 2), nn.GroupNorm(2, 4), nn.PReLU(), nn.Conv1d(4, 2, 1, bias=False)
            )
        ),
        ALL,
    ),
    "lstm": (lambda: Model(lambda m, x: m.lstm(x)[0], lstm=nn.LSTM(4, 2, bidirectional=True)), ALL),
    "encoder": (lambda: randomize(make_encoder()), ALL),
    "initial_encoder": (make_encoder, TORCHSCRIPT),
    "initial_norms": (
        lambda: nn.Sequential(nn.LayerNorm(4), make_linear(), nn.LayerNorm(4)),
        TORCHSCRIPT,
    ),
    "called_twice": (lambda: Model(lambda m, x: m.fc(m.fc(x).tanh()), fc=make_linear(False)), ALL),
    "listed_twice": (
        lambda: nn.Sequential(*[nn.Sequential(make_linear(), nn.PReLU())] * 3),
        TORCHSCRIPT,
    ),
    "called_on_two_ranks": (lambda: Model(lambda m, x: m.fc(m.fc(x)[:, 0]), fc=make_linear()), []),
    "equal_layers": (make_equal_layers, []),
    "equal_branches": (
        lambda: Model(lambda m, x: m.a(x) * m.b(x).tanh(), a=nn.LayerNorm(4), b=nn.LayerNorm(4)),
        TORCHSCRIPT,
    ),
    "tied": (make_tied, ["torchscript-unfolded"]),
    "zero_bias": (make_zero_bias, TORCHSCRIPT),
    "batch_norm": (
        lambda: randomize(nn.Sequential(nn.Conv1d(3, 2, 2), nn.BatchNorm1d(2))),
        ["torchscript-unfolded"],
    ),
    "causal_mask": (
        lambda: Model(
            lambda m, x: (m.fc(x) @ x.transpose(1, 2) * m.bias) @ x,
            fc=make_linear(),
            bias=torch.ones(3, 3).tril(),
        ),
        ["dynamo"],
    ),
    "position_table": (
        lambda: Model(
            lambda m, x: m.fc(x) + m.table[:3], fc=make_linear(), table=torch.randn(5, 4)
        ),
        ["dynamo"],
    ),
    "fixed_filter": (
        lambda: Model(
            lambda m, x: functional.conv1d(m.fc(x), m.blur),
            fc=make_linear(),
            blur=torch.randn(2, 3, 2),
        ),
        ["dynamo"],
    ),
    "masked_weight": (
        lambda: Model(
            lambda m, x: functional.linear(x, m.weight * m.mask),
            weight=nn.Parameter(torch.randn(4, 4)),
            mask=(torch.rand(4, 4) > 0.5).float(),
        ),
        [],
    ),
    "exponent": (
        lambda: Model(
            lambda m, x: m.fc(x).sigmoid() ** m.p,
            fc=make_linear(),
            p=nn.Parameter(torch.tensor(3.0)),
        ),
        ["dynamo"],
    ),
    "unit_scale": (
        lambda: Model(
            lambda m, x: m.fc(x) * m.scale, fc=make_linear(), scale=nn.Parameter(torch.tensor(1.0))
        ),
        [],
    ),
    "log_scale": (
        lambda: Model(
            lambda m, x: m.fc(x) * m.log_scale.exp(),
            fc=make_linear(),
            log_scale=nn.Parameter(torch.randn(4)),
        ),
        [],
    ),
}


def train_in_torch(model, x, target):
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        functional.mse_loss(model(x), target).backward()
        optimizer.step()
    return model(x).detach().numpy()


def check_export(name, export, command, report):
    torch.manual_seed(0)
    build_model, trainable_exports = MODELS[name]
    model, x = build_model().eval(), torch.randn(2, 3, 4)
    target = torch.randn_like(model(x))
    exported, trained, targets = (command.directory / file for file in ("m.onnx", "m.gg", "t.npy"))
    torch.onnx.export(
        model,
        (x,),
        exported,
        input_names=["x"],
        output_names=["y"],
        verbose=False,
        **EXPORTS[export],
    )
    np.save(targets, target.detach().numpy())
    label, inputs = f"{name}, {export}", {"x": x.numpy()}
    options = (
        f"--optimizer=sgd --learning-rate={LEARNING_RATE} --epochs={STEP_COUNT} --batch-size=2"
    )
    arguments = [*command.inputs(inputs), "--targets", targets, "--save", trained, *options.split()]
    try:
        command("train", exported, *arguments)
    except RuntimeError as error:
        may_refuse = export not in [*trainable_exports, "dynamo-unoptimized"]
        is_expected = may_refuse and "name the parameters" in str(error)
        report.expect(f"{label}: {'refused' if is_expected else error}", is_expected)
        command("train", exported, *arguments, "--parameters=*")
        return
    report.compare(label, command.run(trained, inputs, ["y"])[0], train_in_torch(model, x, target))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.backends.mha.set_fastpath_enabled(False)
    with tempfile.TemporaryDirectory() as temporary, Report() as report:
        for name in sys.argv[2:] or MODELS:
            for export in EXPORTS:
                check_export(name, export, Command(sys.argv[1], Path(temporary)), report)
