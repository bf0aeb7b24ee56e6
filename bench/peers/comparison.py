"""What the CPU and GPU comparisons share: running gradgraph_bench and checking its losses."""

import json
import shlex
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from workloads import Workload

Result = dict[str, Any]

# torch.compile fails on the first, and has no loop op, so it would unroll the second.
NOT_COMPILED = {"lstm", "pendulum"}


class BenchmarkError(Exception):
    pass


def run_benchmark(command: list[str], environment: dict[str, str] | None = None) -> Result:
    """Returns the JSON object on the last line of the command's output."""
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if process.returncode:
        raise BenchmarkError(
            f"{process.stderr[-2000:]}\nexit status {process.returncode}: {shlex.join(command)}"
        )
    result: Result = json.loads(process.stdout.splitlines()[-1])
    return result


def save_workload(workload: Workload, root: Path, **options: int) -> None:
    """Writes the input directory of gradgraph_bench. `options` are added to its settings."""
    settings = {**workload.settings, "learning_rate": workload.learning_rate, **options}
    directories: dict[str, dict[str, Any]] = {
        "params": workload.params,
        "batch": workload.batch,
        "settings": settings,
    }
    for directory, arrays in directories.items():
        (root / directory).mkdir(parents=True)
        for key, value in arrays.items():
            np.save(root / directory / key, value)


def time_gradgraph(command: str, name: str, workload: Workload, **options: int) -> Result:
    with tempfile.TemporaryDirectory() as root:
        save_workload(workload, Path(root), **options)
        return run_benchmark([*shlex.split(command), name, root])


def losses_match(
    losses: list[float],
    expected: list[float],
    first_tolerance: float = 1e-4,
    change_tolerance: float = 0.02,
) -> bool:
    """Compares the first loss, and its change over three updates, to relative tolerances."""
    change, expected_change = losses[3] - losses[0], expected[3] - expected[0]
    first_matches = abs(losses[0] - expected[0]) <= first_tolerance * abs(expected[0])
    change_matches = abs(change - expected_change) <= change_tolerance * abs(expected_change)
    return first_matches and change_matches


def print_summary(ratios: list[float]) -> None:
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"over the fastest peer: geometric mean {mean:.2f}x, worst {min(ratios):.2f}x")
