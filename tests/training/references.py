"""Writes references.txt, npy/ and npz/, the values that the training tests expect.

They come from PyTorch, scikit-learn, NumPy and the AdaBelief authors' adabelief-pytorch, which
must be installed to run this. The tests themselves need no Python.
"""

import contextlib
import io
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, Literal
from unittest import mock

import numpy as np
import sklearn
import torch
from adabelief_pytorch import AdaBelief
from sklearn import metrics
from sklearn.calibration import calibration_curve
from torch import nn, optim
from torch.optim import lr_scheduler

HERE = Path(__file__).parent
STEPS = 20
rng = np.random.default_rng(0)
lines = [f"# From references.py: PyTorch {torch.__version__}, scikit-learn {sklearn.__version__}"]


def record(name: str, values: Any) -> None:
    """A line is the name, the rank, the sizes and the elements."""
    array = np.asarray(values.detach() if torch.is_tensor(values) else values, dtype=float)
    numbers = [array.ndim, *array.shape, *array.flat]
    lines.append(" ".join([name, *(f"{number:.13g}" for number in numbers)]))


def record_trajectory(
    name: str,
    make: Callable[[list[torch.Tensor]], optim.Optimizer],
    before_step: Callable[[list[torch.Tensor]], object] = lambda _: None,
    accumulate: int = 1,
    schedule: Callable[[optim.Optimizer], lr_scheduler.LRScheduler] | None = None,
) -> None:
    """Both parameters after every fifth batch of a loss that changes with each batch."""
    a = torch.tensor([1.0, -2.0], requires_grad=True)
    b = torch.tensor([0.5], requires_grad=True)
    with contextlib.redirect_stdout(io.StringIO()):
        optimizer = make([a, b])
    scheduler = schedule(optimizer) if schedule else None
    seen = []
    for step in range(1, STEPS + 1):
        loss = ((a * b - np.sin(step)) ** 2).sum() * (1 + 20 / step**2) / 8
        (loss / accumulate).backward()
        if step % accumulate == 0:
            before_step([a, b])
            optimizer.step()
            optimizer.zero_grad()
            if scheduler:
                scheduler.step()
        if step % 5 == 0:
            seen.append(torch.cat([a, b]).tolist())
    record(f"trajectory/{name}", seen)


def add_l1(parameters: Iterable[torch.Tensor]) -> None:
    (0.3 * sum(parameter.abs().sum() for parameter in parameters)).backward()


def record_optimizers() -> None:
    sgd = partial(optim.SGD, lr=0.05)
    record_trajectory("sgd", sgd)
    record_trajectory("momentum", partial(sgd, momentum=0.9))
    record_trajectory("nesterov", partial(sgd, momentum=0.9, nesterov=True))
    record_trajectory("adam", optim.Adam)
    record_trajectory("adam_tuned", partial(optim.Adam, lr=0.1, betas=(0.7, 0.8), eps=0.01))
    record_trajectory("adamw", optim.AdamW)
    record_trajectory("adamw_tuned", partial(optim.AdamW, lr=0.1, weight_decay=0.3))
    record_trajectory(
        "amsgrad", partial(optim.Adam, lr=0.1, betas=(0.9, 0.8), eps=0.01, amsgrad=True)
    )
    record_trajectory("adamax", optim.Adamax)
    record_trajectory("adamax_tuned", partial(optim.Adamax, lr=0.1, betas=(0.7, 0.8), eps=0.01))
    record_trajectory("nadam", optim.NAdam)
    record_trajectory("nadam_tuned", partial(optim.NAdam, lr=0.1, eps=0.01, momentum_decay=0.5))
    record_trajectory("adabelief", partial(AdaBelief, lr=0.1, eps=1e-3, rectify=False))
    record_trajectory("adagrad", optim.Adagrad)
    record_trajectory("adadelta", optim.Adadelta)
    record_trajectory("rmsprop", optim.RMSprop)

    record_trajectory("l1", sgd, add_l1)
    record_trajectory("l2", partial(optim.Adam, lr=0.1, weight_decay=0.3))
    record_trajectory("clip_value", sgd, lambda both: nn.utils.clip_grad_value_(both, 0.2))
    record_trajectory("noop", partial(sgd, lr=1), lambda both: nn.utils.clip_grad_value_(both, 0.2))
    clip_norm = partial(nn.utils.clip_grad_norm_, max_norm=0.5)
    record_trajectory("clip_norm", partial(sgd, weight_decay=0.1), clip_norm)
    record_trajectory("accumulate", partial(optim.Adam, lr=0.1), clip_norm, accumulate=3)
    record_trajectory(
        "groups",
        lambda both: optim.Adam(
            [{"params": both[:1]}, {"params": both[1:], "lr": 0.02, "weight_decay": 0.3}], lr=0.1
        ),
    )
    record_trajectory(
        "scheduled",
        partial(optim.AdamW, lr=0.1, weight_decay=0.3),
        schedule=partial(lr_scheduler.CosineAnnealingLR, T_max=STEPS),
    )


def record_schedules() -> None:
    all_schedules: dict[str, Callable[[optim.Optimizer], lr_scheduler.LRScheduler]] = {
        "step": partial(lr_scheduler.StepLR, step_size=3, gamma=0.5),
        "exponential": partial(lr_scheduler.ExponentialLR, gamma=0.9),
        "polynomial": partial(lr_scheduler.PolynomialLR, total_iters=8, power=1.5),
        "cosine": partial(lr_scheduler.CosineAnnealingLR, T_max=11, eta_min=0.01),
        "piecewise": partial(lr_scheduler.MultiStepLR, milestones=[2, 7], gamma=0.5),
        "cycle": partial(
            lr_scheduler.CyclicLR, base_lr=0.1, max_lr=0.5, step_size_up=4, cycle_momentum=False
        ),
        "warm_up": partial(lr_scheduler.LinearLR, start_factor=0.25, total_iters=3),
    }
    for name, make in all_schedules.items():
        optimizer = optim.SGD([torch.zeros(1)], lr=0.1)
        scheduler, rates = make(optimizer), []
        for _ in range(12):
            rates.append(scheduler.get_last_lr()[0])
            optimizer.step()
            scheduler.step()
        record(f"schedule/{name}", rates)


def make_sine_tensor(*shape: int) -> torch.Tensor:
    """What the tests put into each input and parameter."""
    return torch.sin(torch.arange(np.prod(shape)) * 1.7 + sum(shape)).reshape(shape)


def record_layers() -> None:
    functional = nn.functional
    sequence, context, image = (
        make_sine_tensor(2, 3, 4),
        make_sine_tensor(2, 5, 6),
        make_sine_tensor(1, 4, 3, 3),
    )
    record(
        "layer/dense", functional.linear(sequence, make_sine_tensor(4, 2).T, make_sine_tensor(2))
    )
    record(
        "layer/conv",
        functional.conv2d(
            image, make_sine_tensor(2, 2, 3, 3), make_sine_tensor(2), padding=1, groups=2
        ),
    )
    record(
        "layer/layer_norm",
        functional.layer_norm(sequence, [4], make_sine_tensor(4), make_sine_tensor(4)),
    )
    record("layer/rms_norm", functional.rms_norm(sequence, [4], make_sine_tensor(4), eps=1e-5))
    record(
        "layer/group_norm",
        functional.group_norm(image, 2, make_sine_tensor(4), make_sine_tensor(4)),
    )
    record(
        "layer/instance_norm",
        functional.instance_norm(image, weight=make_sine_tensor(4), bias=make_sine_tensor(4)),
    )
    record(
        "layer/conv_transpose",
        functional.conv_transpose2d(
            image, make_sine_tensor(4, 1, 4, 4), make_sine_tensor(2), 2, padding=1, groups=2
        ),
    )
    record(
        "layer/batch_norm",
        functional.batch_norm(image, None, None, make_sine_tensor(4), make_sine_tensor(4), True),
    )

    for name, source in [("self_attention", sequence), ("cross_attention", context)]:
        depth = source.shape[-1]
        attention = nn.MultiheadAttention(4, 2, kdim=depth, vdim=depth, batch_first=True)
        for key, parameter in attention.named_parameters():
            if "bias" in key:
                parameter.data = make_sine_tensor(4).repeat(len(parameter) // 4)
            else:
                parameter.data = make_sine_tensor(parameter.shape[1], 4).T.repeat(
                    len(parameter) // 4, 1
                )
        hidden = torch.ones(3, 3, dtype=torch.bool).triu(1) if source is sequence else None
        record(f"layer/{name}", attention(sequence, source, source, attn_mask=hidden)[0])

    # A head has one pair of features, which is rotated by its position in radians.
    heads = (
        functional.linear(sequence, make_sine_tensor(4, 4).T, make_sine_tensor(4))
        .reshape(2, 3, 2, 2)
        .transpose(1, 2)
    )
    pairs = torch.view_as_complex(heads) * torch.polar(torch.ones(3), torch.arange(3.0))
    rotated = torch.view_as_real(pairs)
    joined = functional.scaled_dot_product_attention(rotated, rotated, heads).transpose(1, 2)
    record(
        "layer/rotary_attention",
        functional.linear(joined.flatten(2), make_sine_tensor(4, 4).T, make_sine_tensor(4)),
    )

    for name, kind, size, hidden_bias in [
        ("lstm", nn.LSTM, 8, torch.zeros(8)),
        ("gru", nn.GRU, 6, make_sine_tensor(6)),
    ]:
        recurrent = kind(4, 2, batch_first=True)
        values = [
            make_sine_tensor(4, size).T,
            make_sine_tensor(2, size).T,
            make_sine_tensor(size),
            hidden_bias,
        ]
        for parameter, value in zip(recurrent.parameters(), values, strict=True):
            parameter.data = value
        record(f"layer/{name}", recurrent(sequence)[0])


def record_classification(name: str, probabilities: np.ndarray, labels: np.ndarray) -> None:
    record(f"{name}/probabilities", probabilities)
    record(f"{name}/labels", labels)
    if probabilities.ndim == 1:
        probabilities = np.stack([1 - probabilities, probabilities], axis=1)
    predicted = probabilities.argmax(axis=1)
    one_hot = np.eye(probabilities.shape[1])[labels]
    record(f"{name}/accuracy", metrics.accuracy_score(labels, predicted))
    record(f"{name}/confusion", metrics.confusion_matrix(labels, predicted))
    for average in (None, "macro", "weighted"):
        scores = [
            *metrics.precision_recall_fscore_support(
                labels, predicted, average=average, zero_division=0
            )[:3],
            metrics.roc_auc_score(one_hot, probabilities, average=average),
            metrics.average_precision_score(one_hot, probabilities, average=average),
        ]
        record(f"{name}/{average or 'classes'}", np.array(scores).T)
    curve = calibration_curve(predicted == labels, probabilities.max(axis=1), n_bins=8)
    record(f"{name}/calibration", np.array(curve).T)


def record_evaluation() -> None:
    labels = rng.choice(4, 40, p=[0.4, 0.3, 0.2, 0.1])
    logits = rng.normal(size=(40, 4)) + np.eye(4)[labels] - [0, 0, 0, 2.5]  # 3 is never predicted.
    probabilities = torch.tensor(logits).softmax(1).numpy()
    record_classification("four", probabilities, labels)
    record("four/top_k", [metrics.top_k_accuracy_score(labels, probabilities, k=k) for k in (2, 3)])
    tied = rng.integers(0, 9, 40) / 8
    record_classification("two", tied, (rng.random(40) < 0.2 + 0.6 * tied).astype(int))

    targets = np.round(rng.normal(size=(10, 3)) * [1, 5, 0] + 100, 2)  # The last is constant.
    predictions = np.round(targets + rng.normal(size=(10, 3)), 2)
    record("regression/targets", targets)
    record("regression/predictions", predictions)
    record(
        "regression/figures",
        [
            metrics.mean_squared_error(targets, predictions),
            metrics.root_mean_squared_error(targets.ravel(), predictions.ravel()),
            metrics.mean_absolute_error(targets, predictions),
            metrics.max_error(targets.ravel(), predictions.ravel()),
            metrics.r2_score(targets, predictions),
        ],
    )


def write_npy_files() -> None:
    directory = HERE / "npy"
    directory.mkdir(exist_ok=True)
    counts = np.arange(24).reshape(2, 3, 4)
    for code in ("u1", "i2", "f2", "f8"):
        np.save(directory / f"fortran_big_{code}", np.asfortranarray(counts.astype(f">{code}")))
    np.save(directory / "bool", np.array([True, False, True]))
    np.save(directory / "scalar", np.int64(-7))
    np.save(directory / "empty", np.zeros((0, 3), np.uint32))
    np.save(directory / "complex", np.zeros(1, np.complex64))
    np.save(directory / "records", np.zeros(1, [("a", "f4")]))
    versions: list[Literal[1, 2, 3]] = [1, 2, 3]
    for major in versions:
        with (directory / f"version_{major}.npy").open("wb") as file:
            np.lib.format.write_array(file, counts.astype(np.float32), version=(major, 0))


def write_npz_files() -> None:
    directory = HERE / "npz"
    directory.mkdir(exist_ok=True)
    counts = np.arange(24).reshape(2, 3, 4)
    arrays: dict[str, Any] = {
        "x": counts.astype(np.float32),
        "layer/größe": np.asfortranarray(counts.astype(">i2")),
        "id": np.int64(2**53 + 1),
        "empty": np.zeros((0, 3)),
    }
    np.savez(directory / "stored", **arrays)
    np.savez_compressed(directory / "compressed", **arrays)
    with mock.patch("zipfile.ZIP64_LIMIT", 0):  # The records of an archive of over 2 GiB.
        np.savez(directory / "zip64", **arrays)
    np.savez(directory / "with_strings", x=np.array([1, 2]), names=np.array(["cat", "dog"]))


def main() -> None:
    torch.set_default_dtype(torch.float64)
    record_optimizers()
    record_schedules()
    record_layers()
    record_evaluation()
    write_npy_files()
    write_npz_files()
    (HERE / "references.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
