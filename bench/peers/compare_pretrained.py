"""Times pretrained models in gradgraph and its peers, and checks that their losses match."""

import argparse
import os
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from comparison import BenchmarkError, Result, print_summary, run_benchmark

WARM_UP_STEPS = 2


class Case(NamedTuple):
    model: str
    mode: str
    shapes: list[tuple[int, ...]]  # Of each step's batch: token ids of rank 2, or else floats.


DISTILBERT = "distilbert/distilbert-base-uncased"
CASES = {
    "distilbert-lengths": Case(DISTILBERT, "train", [(4, 96 - i * 29 % 64) for i in range(12)]),
    "distilbert": Case(DISTILBERT, "train", [(4, 96)] * 7),
    "roberta": Case("FacebookAI/roberta-base", "train", [(4, 128)] * 7),
    "gpt2": Case("openai-community/gpt2", "train", [(4, 128)] * 7),
    "dinov2": Case("facebook/dinov2-small", "train", [(2, 3, 224, 224)] * 7),
    "resnet50": Case("microsoft/resnet-50", "train", [(4, 3, 224, 224)] * 7),
    "resnet18-inference": Case("microsoft/resnet-18", "run", [(1, 3, 224, 224)] * 15),
    "dinov2-inference": Case("facebook/dinov2-small", "run", [(1, 3, 224, 224)] * 15),
    "resnet50-inference": Case("microsoft/resnet-50", "run", [(1, 3, 224, 224)] * 15),
    "t5-inference": Case("google-t5/t5-small", "run", [(1, 128)] * 15),
    "whisper-inference": Case("openai/whisper-tiny", "run", [(1, 80, 3000)] * 7),
}


def write_batches(case: Case, directory: Path) -> list[str]:
    random = np.random.default_rng(0)
    paths = [str(directory / f"batch{index}.npy") for index in range(len(case.shapes))]
    for path, shape in zip(paths, case.shapes, strict=True):
        if len(shape) == 2:
            np.save(path, random.integers(1000, 20000, shape))
        else:
            np.save(path, random.standard_normal(shape, np.float32))
    return paths


def get_step_seconds(result: Result) -> float:
    return float(statistics.median(result["seconds"][WARM_UP_STEPS:]))


def compare_case(name: str, ours: str, root: Path, round_count: int) -> float:
    """Prints the case's measurements, and returns the fastest peer's time divided by ours."""
    case = CASES[name]
    directory = root / case.model
    directory.mkdir(parents=True, exist_ok=True)
    model = directory / f"{case.mode}.onnx"
    files = [str(model), *write_batches(case, directory)]

    def get_peer_command(variable: str, mode: str) -> list[str]:
        script = str(Path(__file__).with_name("pretrained.py"))
        return [f"{os.environ[variable]}/bin/python", script, mode, case.model, *files]

    if not model.exists():
        run_benchmark(get_peer_command("TORCH_MKL", f"export-{case.mode}"))
    commands = {
        "torch-mkl": get_peer_command("TORCH_MKL", case.mode),
        "torch-openblas": get_peer_command("TORCH_OPENBLAS", case.mode),
    }
    if case.mode == "run":
        commands["onnxruntime"] = get_peer_command("TORCH_MKL", "onnxruntime")
    tunables = "glibc.malloc.trim_threshold=4294967295:glibc.malloc.mmap_max=0"
    environment = {**os.environ, "GLIBC_TUNABLES": tunables}
    rounds = [
        {peer: run_benchmark(command, environment) for peer, command in commands.items()}
        | {"ours": run_benchmark([ours, case.mode, *files])}
        for _ in range(round_count)
    ]
    results = {
        engine: min((each[engine] for each in rounds), key=get_step_seconds) for engine in rounds[0]
    }
    seconds = {}
    for engine, result in results.items():
        expected = results["torch-mkl"]["losses"]
        if not np.allclose(result["losses"], expected, rtol=1e-2, atol=0):
            raise BenchmarkError(f"{name}: {engine} has losses {result['losses']}, not {expected}")
        seconds[engine] = get_step_seconds(result)
    ratio = min(seconds[peer] for peer in commands) / seconds["ours"]
    summaries = (
        f"{engine} {seconds[engine] * 1e3:.0f} ms, {result['peak_rss_mb']:.0f} MB"
        for engine, result in results.items()
    )
    print(f"{name:20} {ratio:.2f}x | {' | '.join(summaries)}", flush=True)
    return float(ratio)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/compare --pretrained", description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(CASES), metavar="CASE")
    parser.add_argument("--ours", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--directory", required=True, type=Path, help="for the exported models")
    parser.add_argument("--rounds", type=int, default=3, help="each engine keeps its fastest")
    arguments = parser.parse_args()
    names = arguments.names or CASES
    print_summary(
        [
            compare_case(name, arguments.ours, arguments.directory, arguments.rounds)
            for name in names
        ]
    )


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
