"""Times one workload on one GPU peer and prints a JSON line.

It prints "ready" after compiling, and starts to measure once a line arrives on standard input.

usage: time_gpu_peer.py {torch,torch-graph,compile-graph,jax} WORKLOAD SIZES_JSON {f32,bf16}
"""

import json
import sys

import workloads
from timing import measure_step_microseconds


def main(peer: str, name: str, sizes: str, precision: str) -> None:
    workload = workloads.make_workload(name, json.loads(sizes), "float32")
    mixed = precision == "bf16"
    if peer == "jax":
        import backend_jax

        step = backend_jax.make_cuda_step(workload, mixed)
        losses = [step() for _ in range(4)]
    else:
        import backend_torch

        step, losses = backend_torch.make_cuda_step(
            workload, compiled=peer == "compile-graph", mixed=mixed, captured=peer != "torch"
        )
    print("ready", flush=True)
    sys.stdin.readline()
    print(json.dumps({"step_us": measure_step_microseconds(step), "losses": losses}))


if __name__ == "__main__":
    main(*sys.argv[1:])
