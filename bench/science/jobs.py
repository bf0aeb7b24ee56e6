"""The programs of jobs.cc in JAX. Each declares its inputs, and returns a function of them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.ode import odeint
from jax.scipy.linalg import cho_solve
from jax.scipy.special import logsumexp

# A function of the inputs. What JAX returns has no static type here.
Program: TypeAlias = Any


class JobInputs:
    """The same pseudo-random values as in main.cc."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []

    def make_uniform_values(self, count: int) -> Any:
        indices = np.arange(1, count + 1, dtype=np.uint64) + np.uint64(len(self.arrays) << 32)
        bits = indices * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
        return (bits >> np.uint64(11)) * 2.0**-53

    def add_input(self, *shape: int, scale: float = 1) -> "JobInputs":
        values = (2 * self.make_uniform_values(math.prod(shape)) - 1) * scale
        self.arrays.append(jnp.asarray(values.reshape(shape)))
        return self

    def add_indices(self, count: int, limit: int) -> "JobInputs":
        self.arrays.append(jnp.asarray((self.make_uniform_values(count) * limit).astype(np.int64)))
        return self


def differentiate(loss: Program, parameter_count: int = 1) -> Program:
    return jax.value_and_grad(loss, tuple(range(parameter_count)))


def sum_squares(x: Array) -> Array:
    return jnp.sum(x * x)


def step_rk4(derivative: Callable[[Array], Array], x: Array, dt: float) -> Array:
    k1 = derivative(x)
    k2 = derivative(x + dt / 2 * k1)
    k3 = derivative(x + dt / 2 * k2)
    k4 = derivative(x + dt * k3)
    return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def repeat_step(step: Callable[[Array], Array], initial: Array, count: int) -> Array:
    return jax.lax.scan(lambda x, _: (step(x), None), initial, length=count)[0]


def build_garch(inputs: JobInputs) -> Program:
    inputs.add_input(3, scale=0.02).add_input(5000)

    def compute_loss(p: Array, returns: Array) -> Array:
        def step(variance: Array, r: Array) -> tuple[Array, Array]:
            return p[0] + 0.1 + (p[1] + 0.1) * r * r + (p[2] + 0.8) * variance, variance

        variances = jax.lax.scan(step, jnp.mean(returns * returns), returns)[1]
        return jnp.sum(jnp.log(variances) + returns * returns / variances)

    return differentiate(compute_loss)


def build_hessian(inputs: JobInputs) -> Program:
    inputs.add_input(200, scale=0.1).add_input(5000, 200).add_input(5000)
    return jax.hessian(lambda w, x, y: jnp.mean(jax.nn.softplus(-jnp.sign(y) * (x @ w))))


def build_jacobian(inputs: JobInputs) -> Program:
    inputs.add_input(256).add_input(256, 512, scale=0.1).add_input(512, 256, scale=0.1)
    return jax.jacrev(lambda x, first, second: jnp.tanh(jnp.tanh(x @ first) @ second))


def compute_reprojection_error(p: Array, feature: Array) -> Array:
    x = p[11:14] - p[3:6]
    angle = jnp.sqrt(sum_squares(p[:3]))
    axis = p[:3] / angle
    rotated = (
        x * jnp.cos(angle)
        + jnp.cross(axis, x) * jnp.sin(angle)
        + axis * (jnp.sum(axis * x) * (1 - jnp.cos(angle)))
    )
    projected = rotated[:2] / (rotated[2] + 10)
    radius = sum_squares(projected)
    distorted = projected * (1 + p[9] * radius + p[10] * radius * radius)
    return p[14] * (distorted * p[6] + p[7:9] - feature)


def build_bundle_adjustment(inputs: JobInputs) -> Program:
    inputs.add_input(31843, 15).add_input(31843, 2)
    compute_jacobian = jax.jacrev(compute_reprojection_error)
    return jax.vmap(lambda *row: (compute_reprojection_error(*row), compute_jacobian(*row)))


def build_heat(inputs: JobInputs) -> Program:
    inputs.add_input(128, 128).add_input(scale=0.05)

    def step(rate: Array, u: Array) -> Array:
        laplacian = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        return u + (rate + 0.1) * jnp.pad(laplacian, 1)

    return differentiate(lambda u, rate: sum_squares(repeat_step(partial(step, rate), u, 200)), 2)


def build_cart_pole(inputs: JobInputs) -> Program:
    inputs.add_input(4, scale=0.1).add_input(500)

    def compute_derivative(force: Array, s: Array) -> Array:
        sine, cosine = jnp.sin(s[2]), jnp.cos(s[2])
        push = (force + 0.05 * s[3] * s[3] * sine) / 1.1
        angular = (9.8 * sine - cosine * push) / (0.667 - 0.045 * cosine * cosine)
        return jnp.stack([s[1], push - 0.045 * angular * cosine, s[3], angular])

    def step(state: Array, force: Array) -> tuple[Array, Array]:
        state = step_rk4(partial(compute_derivative, force), state, 0.01)
        return state, sum_squares(state)

    return differentiate(lambda state, forces: jnp.sum(jax.lax.scan(step, state, forces)[1]), 2)


def build_lorenz96(inputs: JobInputs) -> Program:
    inputs.add_input(1000).add_input()

    def compute_loss(initial: Array, forcing: Array) -> Array:
        def compute_derivative(x: Array) -> Array:
            return (jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - x + forcing

        return sum_squares(
            repeat_step(partial(step_rk4, compute_derivative, dt=0.01), initial, 200)
        )

    return differentiate(compute_loss, 2)


def build_eigh(inputs: JobInputs) -> Program:
    inputs.add_input(500, 500)
    return differentiate(lambda a: jnp.sum(jnp.tanh(jnp.linalg.eigvalsh(a))))


def build_svd(inputs: JobInputs) -> Program:
    inputs.add_input(500, 500)
    return differentiate(lambda a: jnp.sum(jnp.linalg.svdvals(a)))


def build_gaussian_process(inputs: JobInputs, count: int) -> Program:
    inputs.add_input(3, scale=0.5).add_input(count, 3).add_input(count)

    def compute_loss(parameters: Array, x: Array, y: Array) -> Array:
        p = jnp.exp(parameters)
        kernel = p[0] * jnp.exp(-p[1] * jnp.sum((x[:, None] - x) ** 2, -1))
        lower = jnp.linalg.cholesky(kernel + p[2] * jnp.eye(count))
        return 0.5 * jnp.sum(y * cho_solve((lower, True), y)) + jnp.sum(jnp.log(jnp.diag(lower)))

    return differentiate(compute_loss)


def build_all_pairs(inputs: JobInputs) -> Program:
    inputs.add_input(1000, 3).add_input(1000)

    def compute_potential(x: Array, masses: Array) -> Array:
        distances = jnp.sqrt(jnp.sum((x[:, None] - x) ** 2, -1) + 0.01)
        return jnp.sum((masses + 2)[:, None] * (masses + 2) / distances)

    return differentiate(compute_potential)


def build_stft(inputs: JobInputs) -> Program:
    inputs.add_input(4, 16000).add_input(4, 16000)

    def compute_spectrogram(x: Array, length: int) -> Array:
        indices = np.arange(0, 16001 - length, length // 4)[:, None] + np.arange(length)
        spectrum = jnp.fft.rfft(x[:, indices] * np.hanning(length + 1)[:-1])
        return jnp.sqrt(spectrum.real**2 + spectrum.imag**2 + 1e-6)

    return differentiate(
        lambda signal, target: sum(
            jnp.mean(jnp.abs(compute_spectrogram(signal, n) - compute_spectrogram(target, n)))
            for n in (256, 512, 1024)
        )
    )


def build_gmm(inputs: JobInputs) -> Program:
    inputs.add_input(25).add_input(25, 1, 20).add_input(25, 20, 20, scale=0.3).add_input(1000, 20)

    def compute_loss(weights: Array, means: Array, factors: Array, x: Array) -> Array:
        diagonals = jnp.diagonal(factors, axis1=1, axis2=2)
        q = jnp.tril(factors, -1) + jax.vmap(jnp.diag)(jnp.exp(diagonals))
        distances = jnp.sum(((x - means) @ q.mT) ** 2, -1)
        scores = (weights + jnp.sum(diagonals, -1))[:, None] - 0.5 * distances
        return jnp.sum(logsumexp(scores, 0)) - 1000 * logsumexp(weights) + 0.5 * sum_squares(q)

    return differentiate(compute_loss, 3)


def build_lstm(inputs: JobInputs) -> Program:
    inputs.add_input(2, 8, 14).add_input(3, 14).add_input(4, 14).add_input(1025, 14)
    sigmoid = jax.nn.sigmoid

    def compute_loss(weights: Array, outer: Array, initial: Array, sequence: Array) -> Array:
        def step(carries: list[Array], elements: tuple[Array, Array]) -> tuple[list[Array], Array]:
            x, updated = elements[0] * outer[0], []
            for w, hidden, previous in zip(weights, carries[::2], carries[1::2], strict=True):
                change = sigmoid(hidden * w[1] + w[5]) * jnp.tanh(hidden * w[3] + w[7])
                cell = previous * sigmoid(x * w[0] + w[4]) + change
                x = sigmoid(x * w[2] + w[6]) * jnp.tanh(cell)
                updated += [x, cell]
            y = x * outer[1] + outer[2]
            return updated, jnp.sum(elements[1] * (y - jnp.log(jnp.sum(jnp.exp(y)) + 2)))

        return jnp.mean(jax.lax.scan(step, list(initial), (sequence[:-1], sequence[1:]))[1])

    return differentiate(compute_loss, 2)


def build_kmeans(inputs: JobInputs) -> Program:
    inputs.add_input(100, 16).add_input(10000, 16)

    def compute_newton_terms(centers: Array, points: Array) -> tuple[Array, ...]:
        def compute_cost(c: Array) -> Array:
            return jnp.sum(jnp.min(jnp.sum((points[:, None] - c) ** 2, -1), 1))

        ones = jnp.ones_like(centers)
        first, second = jax.jvp(jax.value_and_grad(compute_cost), (centers,), (ones,))
        return (*first, second[1])

    return compute_newton_terms


def build_lse(inputs: JobInputs) -> Program:
    inputs.add_input(1280000)
    return differentiate(logsumexp)


def build_llsq(inputs: JobInputs) -> Program:
    inputs.add_input(128).add_input(16392, 1)

    def compute_loss(coefficients: Array, t: Array) -> Array:
        powers = jnp.cumprod(jnp.broadcast_to(t, (16392, 128)), 1)
        return 0.5 * sum_squares(jnp.sign(t[:, 0]) - powers @ coefficients)

    return differentiate(compute_loss)


def build_kalman(inputs: JobInputs, count: int, length: int) -> Program:
    inputs.add_input(4, 4, scale=0.4).add_input(2, 4).add_input(count, length, 2)

    def compute_loss(dynamics: Array, sensor: Array, series: Array) -> Array:
        def step(state: tuple[Array, Array], y: Array) -> tuple[tuple[Array, Array], Array]:
            mean = dynamics @ state[0]
            covariance = dynamics @ state[1] @ dynamics.T + 0.1 * jnp.eye(4)
            cross = sensor @ covariance
            innovation = cross @ sensor.T + 0.5 * jnp.eye(2)
            error = y - sensor @ mean
            gain = jnp.linalg.solve(innovation, cross).T
            term = error @ jnp.linalg.solve(innovation, error) + jnp.linalg.slogdet(innovation)[1]
            return (mean + gain @ error, covariance - gain @ cross), term

        def run_filter(one: Array) -> Array:
            return jax.lax.scan(step, (jnp.zeros(4), jnp.eye(4)), one)[1]

        return jnp.sum(run_filter(series[0]) if count == 1 else jax.vmap(run_filter)(series))

    return differentiate(compute_loss, 2)


def build_graph_network(inputs: JobInputs) -> Program:
    inputs.add_input(2000, 32).add_indices(10000, 2000).add_indices(10000, 2000)
    for _ in range(3):
        inputs.add_input(64, 32, scale=0.1).add_input(32, 32, scale=0.1)

    def compute_loss(nodes: Array, senders: Array, receivers: Array, *weights: Array) -> Array:
        for first, second in zip(weights[::2], weights[1::2], strict=True):
            messages = jnp.tanh(jnp.concatenate([nodes[senders], nodes[receivers]], 1) @ first)
            nodes = nodes + jnp.tanh(jnp.zeros_like(nodes).at[receivers].add(messages) @ second)
        return sum_squares(nodes)

    return jax.value_and_grad(compute_loss, tuple(range(3, 9)))


def build_neural_ode(inputs: JobInputs) -> Program:
    inputs.add_input(2, 64).add_input(64, 2, scale=0.3).add_input(32, 2)

    def compute_loss(first: Array, second: Array, initial: Array) -> Array:
        def compute_derivative(x: Array, _: Array) -> Array:
            return jnp.tanh(x @ first) @ second

        times = jnp.linspace(0, 2, 5)
        return sum_squares(odeint(compute_derivative, initial, times, rtol=1e-7, atol=1e-9))

    return differentiate(compute_loss, 2)


JOBS: dict[str, Callable[[JobInputs], Program]] = {
    "garch": build_garch,
    "hessian": build_hessian,
    "jacobian": build_jacobian,
    "ba": build_bundle_adjustment,
    "heat": build_heat,
    "cart_pole": build_cart_pole,
    "lorenz96": build_lorenz96,
    "eigh": build_eigh,
    "svd": build_svd,
    "gp_200": partial(build_gaussian_process, count=200),
    "gp_1500": partial(build_gaussian_process, count=1500),
    "all_pairs": build_all_pairs,
    "stft": build_stft,
    "gmm": build_gmm,
    "lstm": build_lstm,
    "kmeans": build_kmeans,
    "lse": build_lse,
    "llsq": build_llsq,
    "kalman": partial(build_kalman, count=1, length=1000),
    "kalman_batch": partial(build_kalman, count=256, length=100),
    "graph_network": build_graph_network,
    "neural_ode": build_neural_ode,
}
