"""Checks the gradgraph command on PyTorch's exports and on a pretrained model, and times it."""

import argparse
import json
import math
import os
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import torch

import torch_models
from command import Command, Report, relative_error


def export_model(model, sample, path, dynamo, fold_constants):
    """The exporters keep every parameter and its name only if constant folding is off."""
    if path.exists():
        return path
    options = (
        {"dynamic_shapes": [{0: "batch"}], "optimize": fold_constants}
        if dynamo
        else {
            "dynamic_axes": {"x": {0: "batch"}},
            "do_constant_folding": fold_constants,
            "opset_version": 14,
        }
    )
    torch.onnx.export(
        model,
        (sample,),
        path,
        input_names=["x"],
        output_names=["y", "loss"],
        dynamo=dynamo,
        verbose=False,
        **options,
    )
    return path


def check_output(label, path, model, x, command, report):
    y, loss = model(x)
    report.compare(
        f"{label}: output", command.run(path, {"x": x.numpy()}, ["y"])[0], y.detach().numpy()
    )
    return loss


def check_export(label, path, model, sample, command, report):
    x = sample(3)
    loss = check_output(label, path, model, x, command, report)
    names, parameters = zip(*model.named_parameters(), strict=True)
    actual = command.grad(path, "loss", {"x": x.numpy()}, names)
    expected = [gradient.numpy() for gradient in torch.autograd.grad(loss, parameters)]
    floor = 1e-4 * max(np.abs(gradient).max() for gradient in expected)
    max_error = max(relative_error(*pair, floor) for pair in zip(actual, expected, strict=True))
    report.expect(
        f"{label}: {len(names)} gradients, maximum relative error {max_error:.1e}", max_error < 1e-2
    )
    count = sum(parameter.numel() for parameter in parameters)
    report.expect(
        f"{label}: {count:,} trainable values",
        f"trainable: {count:,} values" in command("inspect", path),
    )


def check_training(label, path, inputs, loss, command, report):
    """A refusal raises an error."""
    trained = command.directory / "trained.gg"
    command("train", path, *command.inputs(inputs), "--loss", loss, "--epochs=1", "--save", trained)
    report.expect(f"{label}: trains without naming its parameters", True)


def make_token_batch(batch):
    random = np.random.default_rng(0)
    ids = random.integers(1000, 20000, (batch, 64))
    mask = (np.arange(64) < random.integers(32, 65, (batch, 1))).astype("i8")
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}


def measure_median_us(action):
    times = []
    while sum(times) < 1 or len(times) < 7:
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:]) * 1e6


def time_onnxruntime_us(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(path, options)
    return measure_median_us(lambda: session.run(None, inputs))


def time_torch_training_us(model, x):
    optimizer = torch.optim.Adam(model.parameters(), 1e-5, fused=True)

    def step():
        optimizer.zero_grad()
        model(x)[1].backward()
        optimizer.step()

    return measure_median_us(step)


class Timings:
    def __init__(self, command):
        self.command, self.ratios = command, {}

    def add(self, kind, label, path, inputs, reference_us, *arguments):
        time.sleep(0.2)  # The peer's threads spin for a while.
        step_us = json.loads(
            self.command("bench", path, *self.command.inputs(inputs), "--json", *arguments)
        )["step_us"]
        ratio = reference_us / step_us
        self.ratios.setdefault(kind, []).append(ratio)
        print(
            f"{kind:32}{label:28}{step_us:12.0f} us{reference_us:12.0f} us{ratio:7.2f}x",
            flush=True,
        )

    def time_inference(self, label, path, inputs):
        batch = len(next(iter(inputs.values())))
        self.add(
            f"ONNX Runtime, batch {batch}", label, path, inputs, time_onnxruntime_us(path, inputs)
        )

    def print_summary(self):
        for kind, ratios in self.ratios.items():
            print(f"against {kind}: geometric mean {math.prod(ratios) ** (1 / len(ratios)):.2f}x")


def main(arguments, directory, report):
    command = Command(arguments.program, directory)
    timings = Timings(command)
    for name in arguments.models:
        if name == "minilm":
            path = huggingface_hub.hf_hub_download(
                "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", local_dir=directory
            )
            with report.case(name):
                expected = onnxruntime.InferenceSession(path).run(None, make_token_batch(3))[0]
                report.compare(
                    f"{name}: output",
                    command.run(path, make_token_batch(3), ["last_hidden_state"])[0],
                    expected,
                )
                check_training(
                    name, path, make_token_batch(2), "last_hidden_state", command, report
                )
            for batch in (1, 32) if arguments.time else ():
                timings.time_inference(name, path, make_token_batch(batch))
            continue
        for exporter in "torchscript", "dynamo":
            label = f"{name}, {exporter}"
            model, sample = torch_models.make_model(name)
            path, folded = (
                export_model(
                    model,
                    sample(2),
                    directory / f"{name}-{exporter}{suffix}.onnx",
                    exporter == "dynamo",
                    bool(suffix),
                )
                for suffix in ("", "-folded")
            )
            onnx.checker.check_model(path)
            with report.case(label):
                check_export(label, path, model, sample, command, report)
                check_training(label, path, {"x": sample(2).numpy()}, "loss", command, report)
                check_output(f"{label}, folded", folded, model, sample(3), command, report)
            for batch in (1, 32) if arguments.time else ():
                x = sample(batch)
                timings.time_inference(label, folded, {"x": x.numpy()})
                timings.add(
                    f"PyTorch training, batch {batch}",
                    label,
                    path,
                    {"x": x.numpy()},
                    time_torch_training_us(model, x),
                    "--loss=loss",
                    "--learning-rate=1e-5",
                )
    timings.print_summary()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--models", nargs="+", default=[*torch_models.MODELS, "minilm"])
    parser.add_argument(
        "--time", action="store_true", help="also time each against ONNX Runtime and PyTorch"
    )
    parser.add_argument("--keep", type=Path, help="a directory that keeps the exports between runs")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    with tempfile.TemporaryDirectory() as temporary, Report() as report:
        main(arguments, arguments.keep or Path(temporary), report)
