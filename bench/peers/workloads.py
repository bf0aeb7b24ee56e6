"""The benchmark's workloads, each written once against a small array interface.

A workload is parameters, a batch, a loss and an optimizer. Each peer supplies its own
fastest building blocks. Labels are int64.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from backend import Array, Backend

Values = dict[str, Array]
Arrays = dict[str, np.ndarray]
rng = np.random.default_rng(0)


@dataclass
class Workload:
    params: Arrays
    batch: Arrays
    loss: Callable[[Backend, Values, Values], Array]  # (backend, params, batch) -> scalar
    optimizer: str  # "adam" (0.9, 0.999, 1e-8), "momentum" (0.9) or "sgd"
    matmul_flops: float = 0.0  # forward plus backward, in matmuls and convolutions
    learning_rate: float = 1e-3
    settings: dict[str, int] = field(default_factory=dict)  # sizes that no array's shape shows


def make_workload(name: str, sizes: dict[str, Any], dtype: str) -> Workload:
    """The same name and sizes always give the same numbers."""
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state
    workload = WORKLOADS[name](**sizes)
    for arrays in (workload.params, workload.batch):
        arrays.update({k: v.astype(dtype) for k, v in arrays.items() if v.dtype.kind == "f"})
    return workload


def draw_normal(*shape: int, scale: float = 1.0) -> np.ndarray:
    return (rng.standard_normal(shape) * scale).astype(np.float32)


def draw_labels(classes: int, *shape: int) -> np.ndarray:
    return rng.integers(0, classes, shape)


def make_dense_params(name: str, fan_in: int, fan_out: int) -> Arrays:
    return {
        f"{name}_w": draw_normal(fan_out, fan_in, scale=fan_in**-0.5),
        f"{name}_b": draw_normal(fan_out, scale=0.01),
    }


def make_norm_params(name: str, width: int) -> Arrays:
    return {f"{name}_g": np.ones(width, np.float32), f"{name}_b": np.zeros(width, np.float32)}


def make_conv_weight(c_out: int, c_in: int, k: int) -> np.ndarray:
    return draw_normal(c_out, c_in, k, k, scale=(c_in * k * k) ** -0.5)


def make_stack_params(widths: list[int]) -> Arrays:
    layers = enumerate(pairwise(widths))
    return {k: v for i, (a, b) in layers for k, v in make_dense_params(f"l{i}", a, b).items()}


def count_stack_flops(widths: list[int], rows: int) -> float:
    sizes = [a * b for a, b in pairwise(widths)]
    return 2.0 * rows * (3 * sum(sizes) - sizes[0])


def apply_dense(backend: Backend, p: Values, name: str, x: Array) -> Array:
    return backend.linear(x, p[f"{name}_w"], p[f"{name}_b"])


def apply_stack(
    backend: Backend, p: Values, x: Array, depth: int, activation: Callable[[Array], Array]
) -> Array:
    for i in range(depth - 1):
        x = activation(apply_dense(backend, p, f"l{i}", x))
    return apply_dense(backend, p, f"l{depth - 1}", x)


def tiny_mlp(widths: Sequence[int] = (8, 32, 32, 1), batch: int = 32) -> Workload:
    """Regression with tanh layers: so small that per-op overhead is the cost."""

    def compute_loss(backend: Backend, p: Values, b: Values) -> Array:
        return (
            (apply_stack(backend, p, b["x"], len(widths) - 1, backend.tanh) - b["y"]) ** 2
        ).mean()

    data = {"x": draw_normal(batch, widths[0]), "y": draw_normal(batch, widths[-1])}
    return Workload(
        make_stack_params(list(widths)),
        data,
        compute_loss,
        "adam",
        count_stack_flops(list(widths), batch),
    )


def mlp(widths: Sequence[int] = (784, 512, 256, 10), batch: int = 128) -> Workload:
    """ReLU classifier with softmax cross-entropy."""

    def compute_loss(backend: Backend, p: Values, b: Values) -> Array:
        return backend.cross_entropy(
            apply_stack(backend, p, b["x"], len(widths) - 1, backend.relu), b["y"]
        )

    data = {"x": draw_normal(batch, widths[0]), "y": draw_labels(widths[-1], batch)}
    return Workload(
        make_stack_params(list(widths)),
        data,
        compute_loss,
        "adam",
        count_stack_flops(list(widths), batch),
    )


def cnn(
    channels: Sequence[int] = (32, 64), side: int = 28, hidden: int = 128, batch: int = 64
) -> Workload:
    """Two of (3x3 same conv, bias, ReLU, 2x2 max pool), then two dense layers."""
    c1, c2 = channels
    flat = c2 * (side // 4) ** 2
    params = {
        "c1": make_conv_weight(c1, 1, 3),
        "c1_b": draw_normal(c1, scale=0.01),
        "c2": make_conv_weight(c2, c1, 3),
        "c2_b": draw_normal(c2, scale=0.01),
        **make_stack_params([flat, hidden, 10]),
    }

    def compute_loss(backend: Backend, p: Values, b: Values) -> Array:
        x = backend.max_pool2(
            backend.relu(backend.conv(backend.images(b["x"]), p["c1"], p["c1_b"], 1))
        )
        x = backend.max_pool2(backend.relu(backend.conv(x, p["c2"], p["c2_b"], 1)))
        return backend.cross_entropy(
            apply_stack(backend, p, backend.flatten_images(x), 2, backend.relu), b["y"]
        )

    macs = 2 * c1 * 9 * side**2 + 3 * (c1 * c2 * 9 * (side // 2) ** 2 + flat * hidden + hidden * 10)
    return Workload(
        params,
        {"x": draw_normal(batch, 1, side, side), "y": draw_labels(10, batch)},
        compute_loss,
        "adam",
        2.0 * batch * macs,
    )


def resnet(width: int = 16, blocks: int = 3, side: int = 32, batch: int = 32) -> Workload:
    """ResNet-20 for 32x32 images: batch norm on batch statistics, 1x1 projection shortcuts."""
    params = {
        "stem": make_conv_weight(width, 3, 3),
        **make_norm_params("stem", width),
        **make_dense_params("head", 4 * width, 10),
    }
    block_strides, c_in, size, macs = [], width, side, 2 * 27 * width * side**2
    for stage in range(3):
        for block in range(blocks):
            name, c, stride = f"s{stage}b{block}", width << stage, 2 if stage and not block else 1
            size //= stride
            params |= {
                f"{name}a": make_conv_weight(c, c_in, 3),
                f"{name}z": make_conv_weight(c, c, 3),
                **make_norm_params(f"{name}a", c),
                **make_norm_params(f"{name}z", c),
            }
            if stride == 2:
                params[f"{name}p"] = make_conv_weight(c, c_in, 1)
            macs += 3 * size**2 * c * (9 * c_in + 9 * c + (c_in if stride == 2 else 0))
            block_strides.append((name, stride))
            c_in = c

    def conv_norm(backend: Backend, p: Values, name: str, x: Array, stride: int) -> Array:
        return backend.batch_norm(
            backend.conv(x, p[name], None, stride), p[f"{name}_g"], p[f"{name}_b"]
        )

    def compute_loss(backend: Backend, p: Values, b: Values) -> Array:
        x = backend.relu(conv_norm(backend, p, "stem", backend.images(b["x"]), 1))
        for name, stride in block_strides:
            y = conv_norm(
                backend,
                p,
                f"{name}z",
                backend.relu(conv_norm(backend, p, f"{name}a", x, stride)),
                1,
            )
            x = backend.relu(y + (backend.conv(x, p[f"{name}p"], None, 2) if stride == 2 else x))
        return backend.cross_entropy(
            apply_dense(backend, p, "head", backend.global_mean(x)), b["y"]
        )

    data = {"x": draw_normal(batch, 3, side, side), "y": draw_labels(10, batch)}
    return Workload(params, data, compute_loss, "momentum", 2.0 * batch * macs, learning_rate=1e-2)


def gpt(
    layers: int = 4,
    width: int = 128,
    heads: int = 4,
    tokens: int = 64,
    vocab: int = 256,
    batch: int = 16,
) -> Workload:
    """Pre-norm causal transformer with exact (erf) GELU and learned positions."""
    params = {
        "tok": draw_normal(vocab, width, scale=0.02),
        "pos": draw_normal(tokens, width, scale=0.02),
        **make_norm_params("final", width),
        **make_dense_params("head", width, vocab),
    }
    for i in range(layers):
        params |= {
            **make_norm_params(f"n{i}a", width),
            **make_norm_params(f"n{i}m", width),
            **make_dense_params(f"qkv{i}", width, 3 * width),
            **make_dense_params(f"out{i}", width, width),
            **make_dense_params(f"up{i}", width, 4 * width),
            **make_dense_params(f"down{i}", 4 * width, width),
        }

    def compute_loss(backend: Backend, p: Values, b: Values) -> Array:
        def norm(name: str, x: Array) -> Array:
            return backend.layer_norm(x, p[f"{name}_g"], p[f"{name}_b"])

        x = backend.embed(p["tok"], b["x"]) + p["pos"]
        for i in range(layers):
            qkv = apply_dense(backend, p, f"qkv{i}", norm(f"n{i}a", x)).reshape(
                batch, tokens, 3, heads, width // heads
            )
            x = x + apply_dense(
                backend, p, f"out{i}", backend.causal_attention(qkv).reshape(batch, tokens, width)
            )
            x = x + apply_dense(
                backend,
                p,
                f"down{i}",
                backend.gelu(apply_dense(backend, p, f"up{i}", norm(f"n{i}m", x))),
            )
        return backend.cross_entropy(
            apply_dense(backend, p, "head", norm("final", x)).reshape(-1, vocab), b["y"].reshape(-1)
        )

    flops = 6.0 * batch * tokens * (layers * (12 * width**2 + 2 * tokens * width) + width * vocab)
    data = {"x": draw_labels(vocab, batch, tokens), "y": draw_labels(vocab, batch, tokens)}
    return Workload(params, data, compute_loss, "adam", flops, settings={"heads": heads})


def lstm(features: int = 64, hidden: int = 128, steps: int = 50, batch: int = 32) -> Workload:
    """One LSTM layer (gates i, f, g, o), classifying from its last state."""
    params = {
        "wx": draw_normal(4 * hidden, features, scale=features**-0.5),
        "wh": draw_normal(4 * hidden, hidden, scale=hidden**-0.5),
        "b": draw_normal(4 * hidden, scale=0.01),
        **make_dense_params("head", hidden, 10),
    }

    def compute_loss(backend: Backend, p: Values, b: Values) -> Array:
        return backend.cross_entropy(
            apply_dense(backend, p, "head", backend.lstm_last(b["x"], p["wx"], p["wh"], p["b"])),
            b["y"],
        )

    flops = 2.0 * batch * steps * 4 * hidden * (2 * features + 3 * hidden)
    return Workload(
        params,
        {"x": draw_normal(steps, batch, features), "y": draw_labels(10, batch)},
        compute_loss,
        "adam",
        flops,
    )


def pinn(widths: Sequence[int] = (2, 64, 64, 64, 1), points: int = 1024) -> Workload:
    """Burgers' equation residual: the loss holds second derivatives of the network."""

    def compute_loss(backend: Backend, p: Values, b: Values) -> Array:
        def u(xt: Array) -> Array:
            return apply_stack(backend, p, xt, len(widths) - 1, backend.tanh)[:, 0]

        value, first, second = backend.value_and_two_derivatives(u, b["xt"])
        return ((first[:, 1] + value * first[:, 0] - 0.01 * second[:, 0]) ** 2).mean()

    return Workload(
        make_stack_params(list(widths)), {"xt": draw_normal(points, 2)}, compute_loss, "adam"
    )


def factorization(
    users: int = 100_000, items: int = 20_000, width: int = 64, batch: int = 1024
) -> Workload:
    """Matrix factorization: each step touches a few rows of two large tables."""

    def compute_loss(backend: Backend, p: Values, b: Values) -> Array:
        score = (
            backend.embed_rows(p["users"], b["u"]) * backend.embed_rows(p["items"], b["i"])
        ).sum(1)
        return ((score - b["r"]) ** 2).mean()

    params = {
        "users": draw_normal(users, width, scale=0.1),
        "items": draw_normal(items, width, scale=0.1),
    }
    data = {"u": draw_labels(users, batch), "i": draw_labels(items, batch), "r": draw_normal(batch)}
    return Workload(params, data, compute_loss, "sgd", learning_rate=1.0)


def mixture(points: int = 200_000, components: int = 8) -> Workload:
    """A 1-D Gaussian mixture's negative log-likelihood: no matmul at all."""

    def compute_loss(backend: Backend, p: Values, b: Values) -> Array:
        z = (b["x"][:, None] - p["mean"]) * backend.exp(-p["log_std"])
        log_weight = p["logit"] - backend.logsumexp(p["logit"], 0)
        return -backend.logsumexp(log_weight - p["log_std"] - 0.5 * z * z, 1).mean()

    params = {name: draw_normal(components, scale=0.5) for name in ("mean", "log_std", "logit")}
    return Workload(params, {"x": draw_normal(points)}, compute_loss, "sgd", learning_rate=0.1)


def pendulum(steps: int = 200, batch: int = 16) -> Workload:
    """Fits two constants through a simulation loop: thousands of tiny ops."""

    def compute_loss(backend: Backend, p: Values, b: Values) -> Array:
        def advance(angle: Array, speed: Array) -> Array:
            speed = speed - 0.01 * (p["gravity"] * backend.sin(angle) + p["drag"] * speed)
            return angle + 0.01 * speed, speed

        angle, speed = backend.repeat(advance, steps, b["angle"], b["speed"])
        return (angle * angle + speed * speed).mean()

    params = {"gravity": np.full(1, 9.8, np.float32), "drag": np.full(1, 0.1, np.float32)}
    data = {"angle": draw_normal(batch), "speed": draw_normal(batch)}
    return Workload(params, data, compute_loss, "sgd", settings={"steps": steps})


WORKLOADS: dict[str, Callable[..., Workload]] = {
    f.__name__: f
    for f in (tiny_mlp, mlp, cnn, resnet, gpt, lstm, pinn, factorization, mixture, pendulum)
}
