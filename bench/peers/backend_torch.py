"""The workloads on PyTorch: channels-last images, fused optimizers, sparse embedding gradients."""

from collections.abc import Callable

import torch
from torch.nn import functional

from backend import Array, Step
from workloads import Values, Workload


class Torch:
    def tanh(self, x: Array) -> Array:
        return torch.tanh(x)

    def relu(self, x: Array) -> Array:
        return torch.relu(x)

    def exp(self, x: Array) -> Array:
        return torch.exp(x)

    def sin(self, x: Array) -> Array:
        return torch.sin(x)

    def gelu(self, x: Array) -> Array:
        return functional.gelu(x)

    def logsumexp(self, x: Array, axis: int) -> Array:
        return torch.logsumexp(x, axis)

    def linear(self, x: Array, w: Array, b: Array) -> Array:
        return functional.linear(x, w, b)

    def cross_entropy(self, x: Array, y: Array) -> Array:
        return functional.cross_entropy(x, y)

    def images(self, x: Array) -> Array:
        return x.contiguous(memory_format=torch.channels_last)

    def flatten_images(self, x: Array) -> Array:
        return x.permute(0, 2, 3, 1).flatten(1)

    def conv(self, x: Array, w: Array, b: Array, stride: int) -> Array:
        return functional.conv2d(x, w, b, stride, w.shape[-1] // 2)

    def max_pool2(self, x: Array) -> Array:
        return functional.max_pool2d(x, 2)

    def global_mean(self, x: Array) -> Array:
        return x.mean((2, 3))

    def batch_norm(self, x: Array, g: Array, b: Array) -> Array:
        return functional.batch_norm(x, None, None, g, b, training=True)

    def layer_norm(self, x: Array, g: Array, b: Array) -> Array:
        return functional.layer_norm(x, g.shape, g, b)

    def embed(self, table: Array, ids: Array) -> Array:
        return functional.embedding(ids, table)

    def embed_rows(self, table: Array, ids: Array) -> Array:
        return functional.embedding(ids, table, sparse=True)

    def repeat(self, body: Callable[..., Array], times: int, *state: Array) -> Array:
        for _ in range(times):
            state = body(*state)
        return state

    def causal_attention(self, qkv: Array) -> Array:
        q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind(0)
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)

    def lstm_last(self, x: Array, wx: Array, wh: Array, b: Array) -> Array:
        zero = x.new_zeros(1, x.shape[1], wh.shape[1])
        return torch.lstm(
            x, (zero, zero), [wx, wh, b, torch.zeros_like(b)], True, 1, 0.0, True, False, False
        )[1][0]

    def value_and_two_derivatives(self, u: Callable[[Array], Array], xt: Array) -> Array:
        if torch.compiler.is_compiling():  # torch.compile cannot trace create_graph=True
            first = torch.func.grad(lambda z: u(z).sum())
            return u(xt), first(xt), torch.func.grad(lambda z: first(z)[:, 0].sum())(xt)
        xt = xt.detach().requires_grad_()
        value = u(xt)
        (first,) = torch.autograd.grad(value.sum(), xt, create_graph=True)
        return value, first, torch.autograd.grad(first[:, 0].sum(), xt, create_graph=True)[0]


class CapturableTorch(Torch):
    embed_rows = Torch.embed  # A CUDA graph cannot capture sparse gradients.


def make_update(
    workload: Workload, device: str, compiled: bool, mixed: bool, captured: bool = False
) -> Callable[[], Array]:
    """Returns a function that runs forward, backward and update, and returns the loss tensor."""

    def upload(array: Array) -> Array:
        tensor = torch.from_numpy(array)
        layout = torch.channels_last if tensor.dim() == 4 else torch.contiguous_format
        return torch.empty_like(tensor, device=device, memory_format=layout).copy_(tensor)

    params = {name: upload(array).requires_grad_() for name, array in workload.params.items()}
    batch = {name: upload(array) for name, array in workload.batch.items()}
    leaves, rate = list(params.values()), workload.learning_rate
    backend = CapturableTorch() if captured else Torch()
    optimizer = {
        "adam": lambda: torch.optim.Adam(leaves, rate, fused=True, capturable=captured),
        "momentum": lambda: torch.optim.SGD(leaves, rate, momentum=0.9, fused=True),
        "sgd": lambda: torch.optim.SGD(leaves, rate),
    }[workload.optimizer]()

    def compute_loss(params: Values, batch: Values) -> Array:
        return workload.loss(backend, params, batch)

    if compiled:
        compute_loss = torch.compile(compute_loss, dynamic=False)

    def update() -> Array:
        for leaf in leaves:
            leaf.grad = None
        if mixed:
            with torch.autocast(device, torch.bfloat16, cache_enabled=not captured):
                loss = compute_loss(params, batch)
        else:
            loss = compute_loss(params, batch)
        loss.backward()
        optimizer.step()
        return loss

    return update


def make_cpu_step(workload: Workload, compiled: bool, mixed: bool) -> Step:
    update = make_update(workload, "cpu", compiled, mixed)
    return lambda: update().item()


def make_cuda_step(
    workload: Workload, compiled: bool, mixed: bool, captured: bool
) -> tuple[Step, list[float]]:
    """Returns the step and the losses of four warm-up steps. `captured` replays a CUDA graph."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = mixed
    stream = torch.cuda.Stream()  # Capture forbids the default stream.
    torch.cuda.set_stream(stream)
    update = make_update(workload, "cuda", compiled, mixed, captured)
    losses = [update().item() for _ in range(4)]
    if not captured:
        return lambda: update().item(), losses
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        loss = update()

    # The graph holds only addresses, so this keeps the tensors in `update`'s closure alive.
    def replay(_update: Callable[[], Array] = update) -> float:
        graph.replay()
        return float(loss.item())

    return replay, losses
