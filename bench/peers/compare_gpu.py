"""Times gradgraph beside the peers on an NVIDIA GPU, and checks that its losses match theirs.

Needs a python3 with NumPy, and with PyTorch and JAX for CUDA. It installs nothing.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import workloads
from comparison import (
    NOT_COMPILED,
    BenchmarkError,
    Result,
    losses_match,
    print_summary,
    time_gradgraph,
)

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
# The "-graph" peers replay forward, backward and update as one CUDA graph.
PEERS = ["torch", "torch-graph", "compile-graph", "jax"]
SLOW_PEERS = ["compile-graph", "jax"]  # They compile for up to minutes.
# Relative tolerances for the first loss, and for its change over three updates.
LOSS_TOLERANCES = {"f32": (1e-4, 0.02), "bf16": (1e-2, 0.1)}

Case = dict[str, Any]


def time_peer(peer: str, cases: dict[str, Case]) -> dict[str, Result]:
    """Compiles the cases in parallel, then times them one at a time. Failed cases are omitted."""
    environment = {
        **os.environ,
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TORCHINDUCTOR_COMPILE_THREADS": "2",
    }
    script = [sys.executable, str(SCRIPT_DIRECTORY / "time_gpu_peer.py"), peer]
    processes, logs, results = {}, {}, {}
    with contextlib.ExitStack() as stack:
        for label, case in cases.items():
            logs[label] = stack.enter_context(tempfile.TemporaryFile("w+"))
            processes[label] = subprocess.Popen(
                [*script, case["workload"], json.dumps(case["sizes"]), case["precision"]],
                env=environment,
                text=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=logs[label],
            )
            stack.callback(processes[label].kill)
        for process in processes.values():
            assert process.stdout
            while process.stdout.readline() not in ("ready\n", ""):
                pass
        for label, process in processes.items():
            output, _ = process.communicate("\n")
            if process.returncode:
                logs[label].seek(0)
                print(f"{label} failed on {peer}: {logs[label].read()[-600:]}", file=sys.stderr)
                continue
            results[label] = json.loads(output.splitlines()[-1])
            print(f"{label} on {peer}: {results[label]['step_us']:.1f} us", flush=True)
    return results


def time_peers(
    peers: list[str], cases: dict[str, Case], job_count: int
) -> dict[str, dict[str, Result]]:
    """Returns the results by case, and then by peer."""
    report: dict[str, dict[str, Result]] = {label: {} for label in cases}
    for peer in peers:
        supported = [
            (label, case)
            for label, case in cases.items()
            if peer != "compile-graph" or case["workload"] not in NOT_COMPILED
        ]
        for start in range(0, len(supported), job_count):
            group = supported[start : start + job_count]
            for label, result in time_peer(peer, dict(group)).items():
                report[label][peer] = result
    return report


def time_case(command: str, case: Case, peer_results: dict[str, Result]) -> Result:
    """Times gradgraph. Raises unless it ran on the GPU and its losses match the first peer's."""
    name, precision = case["workload"], case["precision"]
    workload = workloads.make_workload(name, case["sizes"], "float32")
    result = time_gradgraph(
        command, name, workload, cuda=1, mixed_precision=int(precision == "bf16")
    )
    if result.get("device") != "cuda":
        raise BenchmarkError(f"{command} reported the device {result.get('device')}, not cuda")
    if peer_results:
        peer, expected = next(iter(peer_results.items()))
        if not losses_match(result["losses"], expected["losses"], *LOSS_TOLERANCES[precision]):
            raise BenchmarkError(f"losses are {result['losses']}, {peer} has {expected['losses']}")
    return result


def parse_arguments() -> tuple[argparse.Namespace, dict[str, Case]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", nargs="*", metavar="CASE", help="default: all cases")
    parser.add_argument(
        "--cases", type=Path, default=SCRIPT_DIRECTORY.parent / "sizes" / "gpu.json", metavar="FILE"
    )
    parser.add_argument(
        "--ours", metavar="COMMAND", help="gradgraph_bench; without it only the peers are timed"
    )
    parser.add_argument(
        "--peers",
        type=lambda names: [name for name in names.split(",") if name],
        default=PEERS,
        help=f"default: {','.join(PEERS)}; the first gives the expected losses; may be empty",
    )
    parser.add_argument("--skip-slow", action="store_true", help=f"omit {' and '.join(SLOW_PEERS)}")
    parser.add_argument(
        "--jobs",
        type=int,
        default=16,
        metavar="COUNT",
        help="cases that compile at once; with 1, a peer autotunes on an idle GPU",
    )
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="also write every measurement here"
    )
    arguments = parser.parse_args()
    cases = json.loads(arguments.cases.read_text())
    for names, known in (arguments.labels, list(cases)), (arguments.peers, PEERS):
        if unknown := [name for name in names if name not in known]:
            parser.error(f"unknown name {unknown[0]}; choose from {', '.join(known)}")
    if arguments.jobs < 1:
        parser.error(f"--jobs must be at least 1, not {arguments.jobs}")
    if arguments.skip_slow:
        arguments.peers = [peer for peer in arguments.peers if peer not in SLOW_PEERS]
    return arguments, {label: cases[label] for label in arguments.labels or cases}


def main() -> None:
    arguments, cases = parse_arguments()
    report = time_peers(arguments.peers, cases, arguments.jobs)
    ratios, failed_labels = [], []
    for label, case in cases.items():
        times = {peer: result["step_us"] for peer, result in report[label].items()}
        line = f"{label:14} {case['precision']:4}"
        line += "".join(f"  {peer} {time:.1f}" for peer, time in times.items())
        try:
            if arguments.peers and not times:
                raise BenchmarkError("no peer ran")
            if arguments.ours:
                ours = report[label]["ours"] = time_case(arguments.ours, case, report[label])
                line += f"  ours {ours['step_us']:.1f}, first step {ours['first_step_ms']:.0f} ms"
                if times:
                    ratios.append(min(times.values()) / ours["step_us"])
                    line += f" | {ratios[-1]:.2f}x"
        except BenchmarkError as error:
            failed_labels.append(label)
            line += f"  FAILED: {error}"
        print(line, flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(report, indent=1))
    if failed_labels:
        sys.exit(f"failed cases: {', '.join(failed_labels)}")
    print_summary(ratios)


if __name__ == "__main__":
    main()
