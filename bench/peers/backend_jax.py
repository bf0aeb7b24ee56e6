"""The workloads on JAX: the whole step under one jit, with donated state and NHWC images."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from backend import Array, Step
from workloads import Values, Workload


class Jax:
    def __init__(self, attention_implementation: str | None = None) -> None:
        self.attention_implementation = attention_implementation

    def tanh(self, x: Array) -> Array:
        return jnp.tanh(x)

    def relu(self, x: Array) -> Array:
        return jax.nn.relu(x)

    def exp(self, x: Array) -> Array:
        return jnp.exp(x)

    def sin(self, x: Array) -> Array:
        return jnp.sin(x)

    def logsumexp(self, x: Array, axis: int) -> Array:
        return jax.nn.logsumexp(x, axis)

    def linear(self, x: Array, w: Array, b: Array) -> Array:
        return x @ w + b  # make_step stores dense weights as [in, out]

    def gelu(self, x: Array) -> Array:
        return jax.nn.gelu(x, approximate=False)

    def cross_entropy(self, x: Array, y: Array) -> Array:
        return (jax.nn.logsumexp(x, 1) - jnp.take_along_axis(x, y[:, None], 1)[:, 0]).mean()

    def images(self, x: Array) -> Array:
        return x.transpose(0, 2, 3, 1)

    def flatten_images(self, x: Array) -> Array:
        return x.reshape(x.shape[0], -1)

    def max_pool2(self, x: Array) -> Array:
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    def global_mean(self, x: Array) -> Array:
        return x.mean((1, 2))

    def batch_norm(self, x: Array, g: Array, b: Array) -> Array:
        return self.normalize(x, (0, 1, 2)) * g + b

    def layer_norm(self, x: Array, g: Array, b: Array) -> Array:
        return self.normalize(x, -1) * g + b

    def embed(self, table: Array, ids: Array) -> Array:
        return table[ids]

    embed_rows = embed

    def normalize(self, x: Array, axes: int | tuple[int, ...]) -> Array:
        return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)

    def conv(self, x: Array, w: Array, b: Array, stride: int) -> Array:
        pad = [(w.shape[-1] // 2,) * 2] * 2
        y = lax.conv_general_dilated(
            x, w, (stride, stride), pad, dimension_numbers=("NHWC", "OIHW", "NHWC")
        )
        return y if b is None else y + b

    def repeat(self, body: Callable[..., Array], times: int, *state: Array) -> Array:
        return lax.scan(lambda s, _: (body(*s), None), state, length=times)[0]

    def causal_attention(self, qkv: Array) -> Array:
        return jax.nn.dot_product_attention(
            qkv[:, :, 0],
            qkv[:, :, 1],
            qkv[:, :, 2],
            is_causal=True,
            implementation=self.attention_implementation,
        )

    def lstm_last(self, x: Array, wx: Array, wh: Array, b: Array) -> Array:
        def cell(state: Array, projected: Array) -> Array:
            h, c = state
            i, f, g, o = jnp.split(projected + h @ wh.T, 4, axis=1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        zero = jnp.zeros((x.shape[1], wh.shape[1]), x.dtype)
        return lax.scan(cell, (zero, zero), x @ wx.T + b)[0][0]

    def value_and_two_derivatives(self, u: Callable[[Array], Array], xt: Array) -> Array:
        first = jax.grad(lambda z: u(z).sum())
        return u(xt), first(xt), jax.grad(lambda z: first(z)[:, 0].sum())(xt)


def apply_optimizer(
    workload: Workload, count: Array, weight: Array, gradient: Array, moments: Array
) -> Array:
    """Returns the new weight and moments of update number `count`, which starts at 1."""
    rate = workload.learning_rate
    if workload.optimizer == "sgd":
        return weight - rate * gradient, ()
    if workload.optimizer == "momentum":
        velocity = 0.9 * moments[0] + gradient
        return weight - rate * velocity, (velocity,)
    first = 0.9 * moments[0] + 0.1 * gradient
    second = 0.999 * moments[1] + 0.001 * gradient * gradient
    direction = first / (1 - 0.9**count) / (jnp.sqrt(second / (1 - 0.999**count)) + 1e-8)
    return weight - rate * direction, (first, second)


def make_step(workload: Workload, compute_loss: Callable[[Values, Values], Array]) -> Step:
    params = {k: jnp.asarray(v.T if k.endswith("_w") else v) for k, v in workload.params.items()}
    batch = {k: jnp.asarray(v) for k, v in workload.batch.items()}
    moment_count = {"sgd": 0, "momentum": 1, "adam": 2}[workload.optimizer]
    moments = {
        name: tuple(jnp.zeros_like(weight) for _ in range(moment_count))
        for name, weight in params.items()
    }
    state = (params, moments, jnp.ones((), next(iter(params.values())).dtype))

    @partial(jax.jit, donate_argnums=0)
    def update(state: Array, batch: Values) -> Array:
        params, moments, count = state
        loss, gradients = jax.value_and_grad(compute_loss)(params, batch)
        new_params, new_moments = {}, {}
        for name, weight in params.items():
            new_params[name], new_moments[name] = apply_optimizer(
                workload, count, weight, gradients[name], moments[name]
            )
        return (new_params, new_moments, count + 1), loss

    def step() -> float:
        nonlocal state
        state, loss = update(state, batch)
        return float(loss)

    return step


def make_cpu_step(workload: Workload) -> Step:
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_enable_x64", any(v.dtype == "float64" for v in workload.params.values()))
    return make_step(workload, partial(workload.loss, Jax()))


def make_cuda_step(workload: Workload, mixed: bool) -> Step:
    if jax.default_backend() != "gpu":
        raise RuntimeError(f"JAX's default backend is {jax.default_backend()}, not gpu")
    if not mixed:
        jax.config.update("jax_default_matmul_precision", "highest")  # The default is TF32.
        return make_step(workload, partial(workload.loss, Jax()))

    def cast_to_bf16(x: Array) -> Array:
        return x.astype(jnp.bfloat16) if x.dtype == jnp.float32 else x

    def compute_loss(params: Values, batch: Values) -> Array:
        return workload.loss(Jax("cudnn"), *jax.tree.map(cast_to_bf16, (params, batch)))

    return make_step(workload, compute_loss)
