"""Reads the event files of short training runs with TensorBoard's own readers. The argument is the
program built from training_runs.cc.

All runs share one directory, so each must replace the points of the one before it.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.util import tensor_util

from command import Command, Report

SHAPES = {"x": (15, 3), "targets": (15, 2), "mask": (15, 2), "head.weights": (3, 2), "head.bias": 2}


def read_scalars(directory, tag):
    events = event_accumulator.EventAccumulator(str(directory)).Reload().Scalars(tag)
    return np.array([(event.step, event.value) for event in events])


def read_dashboard_scalars(directory, tag):
    reader = plugin_event_accumulator.EventAccumulator(str(directory)).Reload()
    events = reader.Tensors(tag)
    return np.array([(each.step, tensor_util.make_ndarray(each.tensor_proto)) for each in events])


def main(program):
    generator = np.random.default_rng(0)
    with Report() as report, tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        for mode in ("uninterrupted", "resumed"):
            for name, shape in SHAPES.items():
                np.save(directory / f"{name}.npy", generator.random(shape))
            Command(program, directory)("masked", mode, directory)
            losses = np.load(directory / "trained.validation_loss.npy")
            expected = np.stack([np.arange(1, 5), losses.astype("f4")], axis=1)
            for read in (read_scalars, read_dashboard_scalars):
                what = f"{mode}, {read.__name__}"
                report.compare(what, read(directory / "events", "validation_loss"), expected, 0)
                # 16 batches in groups of 3 make 5 updates, of which every second is logged.
                steps = read(directory / "events" / "steps", "step_loss")[:, 0]
                report.expect(f"{what}: steps", steps.tolist() == [2, 4])


if __name__ == "__main__":
    main(sys.argv[1])
