"""Times gradgraph beside every peer in one run, and checks that their losses match.

With --pretrained as the first argument, it times Hugging Face models instead.
"""

import argparse
import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any

import numpy as np

import workloads
from comparison import (
    NOT_COMPILED,
    BenchmarkError,
    Result,
    losses_match,
    print_summary,
    run_benchmark,
    save_workload,
    time_gradgraph,
)

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
PEERS = {  # name: (the variable that holds its prefix, mode). Which BLAS wins depends on the CPU.
    "torch-mkl": ("TORCH_MKL", "torch"),
    "torch-openblas": ("TORCH_OPENBLAS", "torch"),
    "jax": ("JAX", "jax"),
    "compile-mkl": ("TORCH_MKL", "torch-compile"),
    "compile-openblas": ("TORCH_OPENBLAS", "torch-compile"),
}


def time_peer(peer: str, name: str, sizes: dict[str, Any], dtype: str, mixed: bool) -> Result:
    """Peers run at their best: BLAS picks its own kernels, and malloc never releases memory."""
    variable, mode = PEERS[peer]
    bin_directory = Path(os.environ[variable], "bin")
    env = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    env["GLIBC_TUNABLES"] = "glibc.malloc.trim_threshold=4294967295:glibc.malloc.mmap_max=0"
    env["PATH"] = f"{bin_directory}:{env['PATH']}"
    env["CXX"] = str(bin_directory / "g++")
    script = [str(bin_directory / "python"), str(SCRIPT_DIRECTORY / "time_peer.py")]
    return run_benchmark([*script, mode, name, json.dumps(sizes), "mixed" if mixed else dtype], env)


def check_losses(name: str, results: dict[str, Result], mixed: bool) -> None:
    """Raises unless every engine's losses match the first engine's."""
    reference = next(iter(results))
    expected = results[reference]["losses"]
    for engine, result in results.items():
        losses = result["losses"]
        # Engines round different values to bf16, so each loss may differ by two of its ulps.
        if not (
            np.allclose(losses, expected, rtol=2**-6, atol=0)
            if mixed
            else losses_match(losses, expected)
        ):
            raise BenchmarkError(
                f"{name}: {engine} has losses {losses}, {reference} has {expected}"
            )


def parse_sizes(text: str) -> Any:
    if not text.lstrip().startswith("{"):
        text = (SCRIPT_DIRECTORY.parent / "sizes" / f"{text}.json").read_text()
    return json.loads(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/compare", description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(workloads.WORKLOADS), metavar="WORKLOAD")
    parser.add_argument("--ours", required=True, type=shlex.quote, help=argparse.SUPPRESS)
    parser.add_argument("--peers", default=",".join(PEERS), help="default: %(default)s")
    parser.add_argument(
        "--sizes",
        type=parse_sizes,
        default={},
        help='the name of a file in bench/sizes, such as real, or JSON: {"mlp": {"batch": 37}}',
    )
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument(
        "--mixed", action="store_true", help="bf16 matmuls, against PyTorch's autocast and our f32"
    )
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="also write every measurement here"
    )
    parser.add_argument(
        "--save", type=Path, metavar="DIRECTORY", help="only write the inputs of gradgraph_bench"
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    report, ratios = {}, []
    for name in arguments.names or workloads.WORKLOADS:
        sizes = arguments.sizes.get(name, {})
        workload = workloads.make_workload(name, sizes, arguments.dtype)
        if arguments.save:
            save_workload(workload, arguments.save / name, mixed_precision=arguments.mixed)
            continue
        peers = [
            peer
            for peer in arguments.peers.split(",")
            if not (peer.startswith("compile") and name in NOT_COMPILED)
            and not (arguments.mixed and peer == "jax")
        ]
        results = report[name] = {
            peer: time_peer(peer, name, sizes, arguments.dtype, arguments.mixed) for peer in peers
        }
        ours = results["ours"] = time_gradgraph(
            arguments.ours, name, workload, mixed_precision=arguments.mixed
        )
        if arguments.mixed:
            results["ours-f32"] = time_gradgraph(arguments.ours, name, workload)
        check_losses(name, results, arguments.mixed)
        best_us, best = min((results[peer]["step_us"], peer) for peer in peers)
        ratios.append(best_us / ours["step_us"])
        times = " ".join(f"{engine} {result['step_us']:.1f}" for engine, result in results.items())
        line = f"{name:14} {times} us/step | {ratios[-1]:.2f}x {best}"
        line += f", first step {ours['first_step_ms']:.1f} ms"
        if workload.matmul_flops:
            line += f", {workload.matmul_flops / ours['step_us'] / 1e3:.0f} GFLOP/s"
        print(line, flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(report, indent=1))
    print_summary(ratios)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
