"""Times every op case beside PyTorch, or writes the cases' expected values."""

import argparse
import json
import math
import os
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import oracles

EXPECTED_PATH = Path(__file__).parents[2] / "tests" / "references" / "expected.txt"
DTYPES = {"f32": "f4", "f64": "f8", "i32": "i4", "i64": "i8", "u64": "u8", "bool": "?"}
PARENT_PID = os.getppid()
OpCase = dict[str, Any]


def read_op_cases(ours: str, mode: str, pattern: str) -> Iterator[OpCase]:
    """Yields each case with its arrays. gradgraph_op_bench pauses until the next request."""
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(
            [ours, mode, pattern, directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            # Binding has left this process's main thread on one core.
            preexec_fn=lambda: os.sched_setaffinity(0, os.sched_getaffinity(PARENT_PID)),
        ) as process,
    ):
        assert process.stdin and process.stdout

        def read_tensor(entry: OpCase) -> torch.Tensor:
            values = np.fromfile(Path(directory) / entry["file"], DTYPES[entry["dtype"]])
            return torch.from_numpy(values.reshape(entry["shape"])).clone()

        for line in process.stdout:
            op_case = json.loads(line)
            op_case["inputs"] = [read_tensor(entry) for entry in op_case["inputs"]]
            if "result" in op_case:
                op_case["result"] = read_tensor(op_case["result"])
            yield op_case
            print(file=process.stdin, flush=True)
    if process.returncode != 0:
        raise SystemExit(process.returncode)


def compile_expression(op_case: OpCase) -> Callable[..., Any]:
    letters = ", ".join("abcdefgh"[: len(op_case["inputs"])])
    function: Callable[..., Any] = eval(
        f"lambda {letters}: ({op_case['python'].lstrip('~?')})", vars(oracles)
    )
    return function


def write_expected(ours: str) -> None:
    torch.set_default_dtype(torch.float64)
    lines = [f"# Written by `bench/ops --write-expected` with PyTorch {torch.__version__}."]
    for op_case in read_op_cases(ours, "inputs", ".*"):
        if op_case["python"].startswith("?"):
            continue
        value = torch.as_tensor(compile_expression(op_case)(*op_case["inputs"])).detach().double()
        numbers = [value.dim(), *value.shape, *value.flatten().tolist()]
        lines += [f"{op_case['op']} = {op_case['python']}", " ".join(map(repr, numbers))]
    EXPECTED_PATH.write_text("\n".join(lines) + "\n")


def measure_microseconds(action: Callable[[], object]) -> float:
    """The best of five batches, as on our side."""

    def time_batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            action()
        return (time.perf_counter() - start) / calls * 1e6

    time_batch(2)
    first = time_batch(2)
    return min(first, *(time_batch(int(6000 / first) + 1) for _ in range(5)))


def time_peer(op_case: OpCase) -> dict[str, float]:
    function, inputs = compile_expression(op_case), op_case["inputs"]
    if not torch.is_tensor(function(*inputs)):  # Plain Python gave the expected value.
        return {}
    # A view has done none of the work yet.
    result = function(*inputs).contiguous()
    times = {"forward": measure_microseconds(lambda: function(*inputs).contiguous())}
    if not op_case["python"].startswith("?"):
        ours, theirs = op_case["result"].double(), result.double()
        op_case["error"] = float((ours - theirs).norm() / theirs.norm().clamp(min=1e-30))
    floats = [each.requires_grad_() for each in inputs if each.is_floating_point()]
    upstream = torch.ones_like(result)

    def run_forward_and_backward() -> None:
        output = function(*inputs).contiguous()
        for gradient in torch.autograd.grad(output, floats, upstream, materialize_grads=True):
            # Each of our results has memory of its own.
            if gradient.contiguous().data_ptr() == upstream.data_ptr():
                gradient.clone()

    if "backward" in op_case:
        try:
            times["backward"] = measure_microseconds(run_forward_and_backward)
        except (RuntimeError, TypeError):
            op_case["note"] = "no gradient in PyTorch"
    return times


def compare(ours: str, mode: str, pattern: str) -> None:
    ratios: dict[str, list[tuple[float, str]]] = {"forward": [], "backward": []}
    print(f"{'':28}{'forward us':>30}{'with gradients':>30}")
    print(f"{'op':28}" + f"{'ours':>11}{'PyTorch':>11}{'ratio':>8}" * 2)
    for op_case in read_op_cases(ours, mode, pattern):
        theirs = {} if op_case["python"].startswith("~") else time_peer(op_case)
        line = f"{op_case['op'][:27]:28}"
        for kind, samples in ratios.items():
            line += f"{op_case[kind]:11.2f}" if kind in op_case else " " * 11
            if kind in theirs:
                samples.append((theirs[kind] / op_case[kind], op_case["op"]))
            line += f"{theirs[kind]:11.2f}{samples[-1][0]:8.2f}" if kind in theirs else " " * 19
        if not op_case.get("error", 0) < 1e-3:
            line += f"  differs by {op_case['error']:.1e}"
        print(line, op_case.get("note", ""), op_case["python"][:40], flush=True)
    for kind, samples in ratios.items():
        if samples:
            mean = math.exp(sum(math.log(ratio) for ratio, _ in samples) / len(samples))
            worst = ", ".join(
                f"{op} {ratio:.2f}" for ratio, op in sorted(samples) if ratio < 1 / 1.5
            )
            print(f"{kind}: {mean:.2f}x PyTorch's speed over {len(samples)} cases.", end=" ")
            print(f"Over 1.5x slower: {worst or 'none'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default=".*", help="a regular expression for ops")
    parser.add_argument("--ours", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--size", choices=["small", "large"], default="large")
    parser.add_argument("--profile", action="store_true", help="also print our large plans")
    parser.add_argument(
        "--write-expected", action="store_true", help=f"rewrite {EXPECTED_PATH.name}"
    )
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", message="index_reduce")
    if arguments.write_expected:
        write_expected(arguments.ours)
        return
    compare(arguments.ours, "profile" if arguments.profile else arguments.size, arguments.pattern)
    subprocess.run([arguments.ours, "by-name"], check=True)


if __name__ == "__main__":
    main()
