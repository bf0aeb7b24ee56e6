"""Runs many one-op models through run_models, and compares them with another framework."""

import collections
import dataclasses
import itertools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

random = np.random.default_rng(0)
SPECIAL_VALUES = [0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 6, 30, -30, np.inf, -np.inf, np.nan]


def make_floats(*shape, dtype="f4"):
    return np.asarray(random.normal(size=shape), dtype)


def make_integers(low, high, *shape, dtype="i8"):
    return np.asarray(random.integers(low, high, shape), dtype)


def sample_grid(limit=None, /, **options):
    """The combinations of the options' values as dicts, or a fixed random `limit` of them."""
    combinations = list(itertools.product(*options.values()))
    if limit is not None and limit < len(combinations):
        combinations = [combinations[i] for i in random.permutation(len(combinations))[:limit]]
    return [dict(zip(options, values, strict=True)) for values in combinations]


def declare_shape(value, variant):
    """Variants 0 to 2 are the known shape, an unknown batch size and an unknown rank."""
    shape = list(value.shape)
    return [shape, [None, *shape[1:]] if shape else shape, None][variant]


@dataclasses.dataclass
class Case:
    op: str
    description: str
    model: bytes
    feeds: dict
    expected: list
    tolerance: float = 2e-5


def describe_arguments(inputs, attributes):
    def describe(value):
        if not isinstance(value, np.ndarray):
            return str(value)
        return str(value.tolist()) if value.size <= 4 else f"{value.dtype}{list(value.shape)}"

    return ", ".join([*map(describe, inputs), *(f"{k}={v}" for k, v in attributes.items())])


def find_mismatch(actual, expected, tolerance):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"{actual.dtype}{actual.shape}, expected {expected.dtype}{expected.shape}"
    if expected.dtype.kind == "f":
        tolerance = max(tolerance, 2 * np.finfo(expected.dtype).eps)
        matches = np.isclose(actual, expected, tolerance, tolerance, equal_nan=True)
    else:
        matches = actual == expected
    if np.all(matches):
        return None
    index = tuple(map(int, np.argwhere(~matches)[0])) if expected.ndim else ()
    return f"{actual[index]} at {index}, expected {expected[index]}"


def check_case(case, directory):
    if (directory / "error.txt").exists():
        return (directory / "error.txt").read_text()
    for index, expected in enumerate(case.expected):
        actual = np.load(directory / f"output{index}.npy")
        if mismatch := find_mismatch(actual, np.asarray(expected), case.tolerance):
            return f"output {index} is {mismatch}"
    return None


def run_sweep(program, extension, cases, selected_ops, report):
    """Without `selected_ops`, also checks that every import rule has a case."""
    failures = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as root:
        for index, case in enumerate(cases):
            (directory := Path(root, str(index))).mkdir()
            (directory / f"model.{extension}").write_bytes(case.model)
            for name, value in case.feeds.items():
                np.save(directory / f"{name}.npy", value)
        listing = subprocess.run([program, root], check=True, stdout=subprocess.PIPE, text=True)
        for index, case in enumerate(cases):
            if failure := check_case(case, Path(root, str(index))):
                failures[case.op].append(f"{case.description}: {failure}")
    counts = collections.Counter(case.op for case in cases)
    for op, messages in failures.items():
        summary = f"{op}: {len(messages)} of {counts[op]} cases"
        report.expect("\n    ".join([summary, *messages[:5]]), False)
    report.expect(f"{len(cases)} cases of {len(counts)} ops", not failures)
    if not selected_ops:
        rules = {
            op for kind, op in map(str.split, listing.stdout.splitlines()) if kind == extension
        }
        report.expect(f"rules without a case: {sorted(rules - set(counts))}", rules <= set(counts))
