"""Times one workload on one CPU peer and prints a JSON line.

usage: time_peer.py {torch,torch-compile,jax} WORKLOAD '{"batch": 64}' {float32,float64,mixed}
"""

import json
import resource
import sys
import time

import workloads
from timing import measure_step_microseconds


def main(peer: str, name: str, sizes: str, dtype: str) -> None:
    workload = workloads.make_workload(
        name, json.loads(sizes), "float32" if dtype == "mixed" else dtype
    )
    if peer == "jax":
        import backend_jax

        start, step = time.perf_counter(), backend_jax.make_cpu_step(workload)
    else:
        import backend_torch

        step = backend_torch.make_cpu_step(
            workload, compiled=peer == "torch-compile", mixed=dtype == "mixed"
        )
        start = time.perf_counter()
    losses = [step()]
    first_step_seconds = time.perf_counter() - start
    losses += [step() for _ in range(3)]
    result = {
        "step_us": measure_step_microseconds(step),
        "first_step_ms": first_step_seconds * 1e3,
        "losses": losses,
        "peak_rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
