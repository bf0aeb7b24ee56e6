"""Times PyTorch's BLAS on the products that gradgraph_scaling times, by the same method."""

from functools import partial

import torch

from timing import measure_step_microseconds

PRODUCTS = [  # rows, depth, columns, and the operand that is transposed
    (256, 256, 256, ""),
    (1001, 333, 777, ""),
    (2048, 2048, 2048, ""),
    (512, 768, 3072, ""),
    (512, 3072, 768, "b"),
    (768, 512, 3072, "a"),
    (512, 16384, 768, "b"),
    (256, 4096, 4096, ""),
    (256, 4096, 4096, "b"),
]

for dtype in (torch.float32, torch.float64):
    for rows, depth, columns, transposed in PRODUCTS:
        a, b = torch.randn(rows, depth, dtype=dtype), torch.randn(depth, columns, dtype=dtype)
        a = a.T.contiguous().T if transposed == "a" else a
        b = b.T.contiguous().T if transposed == "b" else b
        result = torch.empty(rows, columns, dtype=dtype)
        microseconds = measure_step_microseconds(partial(torch.matmul, a, b, out=result))
        rate = 2e-3 * rows * depth * columns / microseconds
        print(f"{dtype} matmul {rows} x {depth} x {columns} {transposed}: {rate:.0f} GFLOP/s")
