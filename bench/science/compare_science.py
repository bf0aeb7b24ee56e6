"""Times the scientific jobs beside JAX, and checks that their values and gradients agree."""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jobs import JOBS, JobInputs

ROUND_COUNT, ROUND_SECONDS = 7, 0.05
# Relative to the largest element of each result. The two ODE solvers choose different steps.
TOLERANCE, ODE_TOLERANCE = 1e-8, 1e-5


def measure_microseconds(action: Callable[[], object]) -> float:
    """The median over the rounds that follow one warm-up round, as in bench/timing.h."""
    rounds = []
    for _ in range(ROUND_COUNT + 1):
        start, call_count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
            action()
            call_count += 1
        rounds.append(elapsed / call_count)
    return statistics.median(rounds[1:]) * 1e6


def run_jax(name: str) -> tuple[float, list[Any]]:
    inputs = JobInputs()
    program = jax.jit(JOBS[name](inputs))
    results = [np.ravel(leaf) for leaf in jax.tree.leaves(program(*inputs.arrays))]
    return measure_microseconds(lambda: jax.block_until_ready(program(*inputs.arrays))), results


def run_gradgraph(executable: str, name: str, expected: list[Any]) -> float:
    """Returns the microseconds per run. Exits unless the results are the expected ones."""
    with tempfile.NamedTemporaryFile() as file:
        microseconds = float(subprocess.check_output([executable, name, file.name]))
        values = np.fromfile(file.name)
    results = np.split(values, np.cumsum([len(each) for each in expected[:-1]], dtype=int))
    tolerance = ODE_TOLERANCE if name == "neural_ode" else TOLERANCE
    for index, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
        error = np.max(np.abs(ours - theirs)) / np.max(np.abs(theirs))
        if not error <= tolerance:
            raise SystemExit(f"{name}: result {index} differs from JAX's by {error:.1e}")
    return microseconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/science/compare", description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(JOBS), metavar="JOB")
    parser.add_argument("--ours", required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print("| Job | gradgraph, ms | JAX, ms | Speed over JAX |\n|---|--:|--:|--:|")
    ratios = []
    for name in arguments.names or JOBS:
        theirs, expected = run_jax(name)
        ours = run_gradgraph(arguments.ours, name, expected)
        ratios.append(theirs / ours)
        print(f"| {name} | {ours / 1e3:.3g} | {theirs / 1e3:.3g} | {ratios[-1]:.2f} |", flush=True)
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
