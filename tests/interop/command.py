"""Calling the gradgraph command on arrays, and counting failed checks."""

import contextlib
import subprocess

import numpy as np


class Command:
    def __init__(self, program, directory):
        self.program, self.directory = program, directory

    def __call__(self, *arguments):
        done = subprocess.run([self.program, *map(str, arguments)], capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(done.stderr.strip() or f"exit status {done.returncode}")
        return done.stdout

    def inputs(self, arrays):
        arguments = []
        for index, (name, array) in enumerate(arrays.items()):
            np.save(path := self.directory / f"input{index}.npy", array)
            arguments += ["--input", f"{name}={path}"]
        return arguments

    def fetch(self, arguments, option, names):
        paths = [self.directory / f"output{index}.npy" for index in range(len(names))]
        self(
            *arguments,
            *(f"{option}={name}={path}" for name, path in zip(names, paths, strict=True)),
        )
        return [np.load(path) for path in paths]

    def run(self, model, inputs, outputs):
        return self.fetch(["run", model, *self.inputs(inputs)], "--output", outputs)

    def grad(self, model, loss, inputs, names):
        return self.fetch(["grad", model, "--loss", loss, *self.inputs(inputs)], "--wrt", names)


class Report(contextlib.AbstractContextManager):
    """Prints each check, and exits with an error if one failed."""

    failures = 0

    def expect(self, what, passed):
        print("ok    " if passed else "FAILED", what, flush=True)
        self.failures += not passed

    def compare(self, what, actual, expected, tolerance=1e-4):
        error = relative_error(actual, expected)
        self.expect(f"{what}, off by {error:.1e} of the largest value", error <= tolerance)

    @contextlib.contextmanager
    def case(self, name):
        try:
            yield
        except RuntimeError as error:
            self.expect(f"{name}: {error}", False)

    def __exit__(self, kind, *_):
        if kind is None and self.failures:
            raise SystemExit(f"{self.failures} checks failed")


def relative_error(actual, expected, floor=1e-30):
    if actual.shape != expected.shape:
        return np.inf
    actual, expected = actual.astype("f8"), expected.astype("f8")
    return np.abs(actual - expected).max(initial=0) / max(np.abs(expected).max(initial=0), floor)
