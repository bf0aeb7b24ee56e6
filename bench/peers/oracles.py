"""What the op cases' expressions may use: PyTorch, and plain definitions of what it lacks."""

import colorsys
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

__all__ = ["colorsys", "np"]
T, F, L = torch, torch.nn.functional, torch.linalg

LUMA = T.tensor([0.299, 0.587, 0.114], dtype=T.float64)
YUV = T.stack([LUMA, 0.492111 * (T.eye(3)[2] - LUMA), 0.877283 * (T.eye(3)[0] - LUMA)])
COSINE, SINE = math.cos(math.radians(33)), math.sin(math.radians(33))
YIQ = T.stack([LUMA, COSINE * YUV[2] - SINE * YUV[1], SINE * YUV[2] + COSINE * YUV[1]])


def flatten_and_concat(*results: Tensor) -> Tensor:
    return T.cat([result.to(results[0].dtype).flatten() for result in results])


def map_elements(function: Callable[..., int], *inputs: Tensor) -> Tensor:
    values = map(function, *(x.flatten().tolist() for x in inputs))
    return T.tensor(list(values)).view(inputs[0].shape)


def rotate_left(word: int, count: int) -> int:
    bits = f"{word % 2**32:032b}"
    return int(bits[count:] + bits[:count], 2) - (2**32 if (bits + bits)[count] == "1" else 0)


def splitmix(seed: int, index: int) -> int:
    x = (seed + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        x = (x ^ x >> shift) * factor % 2**64
    return x


def differentiate(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return T.func.grad(lambda y: function(y).sum())(x)


def run_while_loop(condition: Callable[..., Any], step: Callable[..., Any], *state: Tensor) -> Any:
    while condition(*state):
        state = step(*state)
    return state


def scatter_in_order(base: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
    result = base.clone()
    for index, row in zip(indices, rows, strict=True):
        result[index] = row
    return result


def reduce_segments(x: Tensor, ids: Tensor, reduction: str) -> Tensor:
    groups = x.new_zeros(int(ids.max()) + 1, x.size(1))
    if reduction == "sum":
        return groups.index_add_(0, ids, x)
    return groups.index_reduce(0, ids, x, reduction, include_self=False)


def get_column_signs(vectors: Tensor) -> Tensor:
    return vectors.gather(-2, vectors.abs().argmax(-2, True)).sign().detach()


def oriented_qr(x: Tensor) -> tuple[Tensor, Tensor]:
    q, r = L.qr(x)
    signs = r.diagonal(0, -2, -1).sign().detach()
    return q * signs[..., None, :], r * signs[..., None]


def oriented_svd(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    u, values, v = L.svd(x, full_matrices=False)
    return u * get_column_signs(v.mT), values, v.mT * get_column_signs(v.mT)


def make_zero_state(steps: Tensor) -> Tensor:
    return T.zeros_like(steps[0])


def rotate_pairs(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    time, half = first.shape[-2:]
    angles = T.arange(time)[:, None] * 10000 ** (-T.arange(half) / half)
    return (
        first * angles.cos() - second * angles.sin(),
        first * angles.sin() + second * angles.cos(),
    )


def peephole_lstm(
    x: Tensor, w: Tensor, u: Tensor, bias: Tensor, peep: Tensor, bound: float
) -> Tensor:
    hidden, cell, outputs, (to_input, to_forget, to_output) = (
        make_zero_state(x),
        make_zero_state(x),
        [],
        peep.chunk(3),
    )
    for step in x:
        i, f, g, o = (step @ w + hidden @ u + bias).chunk(4, 1)
        cell = (f + to_forget * cell).sigmoid() * cell + (i + to_input * cell).sigmoid() * g.tanh()
        cell = cell.clamp(-bound, bound)
        outputs.append(hidden := (o + to_output * cell).sigmoid() * cell.tanh())
    return T.stack(outputs)


def projected_lstm(
    x: Tensor,
    hidden: Tensor,
    cell: Tensor,
    w: Tensor,
    u: Tensor,
    peep: Tensor,
    projection: Tensor,
    bias: Tensor,
    cell_bound: float,
    hidden_bound: float,
    forget_bias: float,
) -> tuple[Tensor, Tensor]:
    """An LSTM with peepholes and a projection. Returns both states at every step."""
    hiddens, cells, (to_input, to_forget, to_output) = [], [], peep.chunk(3)
    for step in x:
        i, f, g, o = (step @ w + hidden @ u + bias).chunk(4, 1)
        retained = (f + to_forget * cell + forget_bias).sigmoid() * cell
        cell = (retained + (i + to_input * cell).sigmoid() * g.tanh()).clamp(
            -cell_bound, cell_bound
        )
        hidden = ((o + to_output * cell).sigmoid() * cell.tanh()) @ projection
        hiddens.append(hidden := hidden.clamp(-hidden_bound, hidden_bound))
        cells.append(cell)
    return T.stack(hiddens), T.stack(cells)


def reset_first_gru(x: Tensor, w: Tensor, u: Tensor, bias: Tensor, hidden: Tensor) -> Tensor:
    (r, z, n), (ur, uz, un) = (x @ w + bias).chunk(3, 1), u.chunk(3, 1)
    reset, update = (r + hidden @ ur).sigmoid(), (z + hidden @ uz).sigmoid()
    return update * hidden + (1 - update) * (n + (reset * hidden) @ un).tanh()


def sru(x: Tensor, w: Tensor, bias: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    outputs = []
    for step in x:
        candidate, forget, reset = (step @ w).chunk(3, 1)
        forget, reset = (forget + bias.chunk(2)[0]).sigmoid(), (reset + bias.chunk(2)[1]).sigmoid()
        cell = forget * cell + (1 - forget) * candidate
        outputs.append(reset * cell.tanh() + (1 - reset) * step)
    return T.stack(outputs), cell


def resample(x: Tensor, size: int, radius: float, kernel: Callable[[Tensor], Tensor]) -> Tensor:
    """Resamples the last axis with one dense matrix."""
    centres = (T.arange(size) + 0.5) * x.size(-1) / size
    distance = (T.arange(x.size(-1))[:, None] + 0.5 - centres).abs()
    weights = kernel(distance) * (distance < radius)
    return x @ (weights / weights.sum(0))


def crop_and_resize(
    images: Tensor, boxes: Tensor, examples: Tensor, height: int, width: int
) -> Tensor:
    grids = [
        T.stack(
            T.meshgrid(
                T.linspace(left, right, width), T.linspace(top, bottom, height), indexing="xy"
            ),
            -1,
        )
        for top, left, bottom, right in (2 * boxes - 1).tolist()
    ]
    return F.grid_sample(images[examples], T.stack(grids), align_corners=True)


def suppress_overlaps(boxes: Tensor, scores: Tensor, overlap: float, min_score: float) -> Tensor:
    low, high = boxes[:, :2].minimum(boxes[:, 2:]), boxes[:, :2].maximum(boxes[:, 2:])
    shared = (high.minimum(high[:, None]) - low.maximum(low[:, None])).clamp(min=0).prod(2)
    ratio = shared / (shared.diag() + shared.diag()[:, None] - shared)
    kept: list[int] = []
    for box in scores.argsort(descending=True).tolist():
        if scores[box] > min_score and all(ratio[box, other] <= overlap for other in kept):
            kept.append(box)
    return T.tensor(kept)


def map_pixels(function: Callable[..., Any], x: Tensor) -> Tensor:
    return T.tensor([function(*pixel) for pixel in x.view(-1, 3).tolist()]).view(x.shape)
