"""The ONNX sweep's cases for convolution, pooling, resampling, normalization and recurrence."""

import itertools

import numpy as np

from sweep import make_floats, make_integers, sample_grid

AUTO_PADS = ["SAME_UPPER", "SAME_LOWER", "VALID"]
TRANSFORMATIONS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]


def sample_windows(limit, **extra_options):
    """Pairs of an image's spatial shape and the attributes of a window on it."""
    for options in sample_grid(
        limit,
        shape=[(5,), (8,), (6, 7), (5, 6, 5)],
        kernel_shape=[1, 2, 3],
        strides=[1, 2, 3],
        dilations=[1, 2],
        padding=[(0, 0), (1, 1), (0, 1), (2, 1), *AUTO_PADS],
        **extra_options,
    ):
        shape, padding = options.pop("shape"), options.pop("padding")
        for name in "kernel_shape", "strides", "dilations":
            options[name] = [options[name]] * len(shape)
        if padding in AUTO_PADS:
            options["auto_pad"] = padding
        else:
            options["pads"] = np.repeat(padding, len(shape)).tolist()
        yield shape, options


def is_same(options):
    return options.get("auto_pad", "").startswith("SAME")


def add_convolution_cases(add):
    for shape, options in sample_windows(150, group=[1, 2]):
        weights = make_floats(4, 2 // options["group"], *options["kernel_shape"])
        add("Conv", make_floats(2, 2, *shape), weights, make_floats(4), **options)
    for shape, options in sample_windows(200, group=[1, 2], output_padding=[0, 1]):
        stride, padding = options["strides"][0], options["output_padding"]
        # ONNX Runtime scrambles the result for an output padding of a stride or more, and its
        # "same" output is shorter than the standard's for a stride beyond the window.
        if padding >= stride or (is_same(options) and stride > options["kernel_shape"][0]):
            continue
        options["output_padding"] = [options["output_padding"]] * len(shape)
        weights = make_floats(2, 2, *options["kernel_shape"])
        add("ConvTranspose", make_floats(2, 2, *shape), weights, **options)
    for stride, excess, auto_pad in itertools.product(
        [1, 2, 3, 4], range(-3, 4), [None, *AUTO_PADS]
    ):
        size = 3 * stride + 3 + excess
        inputs = make_floats(1, 1, 4), make_floats(1, 1, 3), make_floats(1)
        add("ConvTranspose", *inputs, strides=[stride], output_shape=[size], auto_pad=auto_pad)
    for size, stride, dilation, padding in itertools.product([1, 2], [1, 2], [1, 2], [0, 1]):
        counts = [(side + 2 * padding - (size - 1) * dilation - 1) // stride + 1 for side in (4, 5)]
        columns = make_floats(2, 3 * size * size, counts[0] * counts[1])
        options = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [padding] * 4}
        add("Col2Im", columns, [4, 5], [size, size], **options)


def add_pooling_cases(add):
    for op, extra_options in [
        ("MaxPool", {"storage_order": [0, 1], "output_count": [1, 2]}),
        ("AveragePool", {"count_include_pad": [0, 1]}),
        ("LpPool", {"p": [1, 2, 3]}),
    ]:
        for shape, options in sample_windows(300, ceil_mode=[0, 1], **extra_options):
            # ONNX Runtime's "same" padding ignores the dilation, and can be negative.
            is_dense = (
                options["dilations"][0] == 1 and options["strides"] <= options["kernel_shape"]
            )
            if is_dense or not is_same(options):
                add(op, make_floats(2, 2, *shape), **options)
    add("MaxPool", make_integers(-9, 9, 1, 1, 5, dtype="i1"), kernel_shape=[2], pads=[1, 1])
    for op, shape in itertools.product(
        ["AveragePool", "MaxPool", "LpPool"], [(3,), (2, 5), (2, 1, 3)]
    ):
        add("Global" + op, make_floats(2, 3, *shape))
    for size, stride in itertools.product([2, 3], [2, 3]):
        indices = np.array([[[0, 3], [7 + size % 2, 6]]])
        add("MaxUnpool", make_floats(1, 2, 2), indices, kernel_shape=[size], strides=[stride])


def add_resize_cases(add):
    def add_resize(length, scale=None, size=None, **options):
        x = np.arange(2 * length, dtype="f4").reshape(1, 1, 2, length) % 17
        scales, sizes = scale and [1, 1, 1.0, scale], size and [1, 1, 2, size]
        # ONNX Runtime aligns corners by the rounded size, as PyTorch does, against the node tests.
        add("Resize", x, None, scales, sizes, producer="pytorch", tolerance=1e-4, **options)

    lengths = [1, 2, 3, 7, 10, 14, 26, 41, 100]
    modes = {"coordinate_transformation_mode": TRANSFORMATIONS}
    nearest_modes = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    for target in (
        {"scale": [0.3, 0.5, 0.7, 0.9, 1.1, 1.7, 2.0, 10 / 3]},
        {"size": [1, 5, 6, 18, 22, 47, 98]},
    ):
        for options in [
            *sample_grid(500, length=lengths, nearest_mode=nearest_modes, **modes, **target),
            *sample_grid(100, length=lengths, mode=["linear"], antialias=[0, 1], **modes, **target),
            *sample_grid(
                100,
                length=lengths,
                mode=["cubic"],
                antialias=[0, 1],
                exclude_outside=[0, 1],
                cubic_coeff_a=[-0.75, -0.5],
                **modes,
                **target,
            ),
        ]:
            add_resize(**options)
    x = make_floats(1, 2, 5, 7)
    for mode, size in itertools.product(["nearest", "linear", "cubic"], [1, 4, 9]):
        for region in [0.1, 0.0, 0.9, 1.0], [-0.2, 0.4, 0.6, 1.7]:
            options = {
                "coordinate_transformation_mode": "tf_crop_and_resize",
                "extrapolation_value": 9.0,
            }
            add("Resize", x, region, None, [size, 6], axes=[2, 3], mode=mode, **options)
        for policy in "not_larger", "not_smaller":
            add(
                "Resize",
                x,
                None,
                None,
                [size, 6],
                axes=[2, 3],
                mode=mode,
                keep_aspect_ratio_policy=policy,
            )
    for mode, scale in itertools.product(["nearest", "linear"], [0.6, 0.7, 1.5, 3.0]):
        add("Resize", x, [1, 1, scale, scale], opset=10, mode=mode)
        add("Upsample", x, [1, 1, scale, scale], opset=9, mode=mode)


def add_grid_cases(add):
    for options in sample_grid(
        mode=["linear", "nearest", "cubic"],
        padding_mode=["zeros", "border", "reflection"],
        align_corners=[0, 1],
    ):
        for shape in (3, 4), (2, 2), (2, 3, 4):
            grid = make_floats(2, *[3] * len(shape), len(shape))
            add("GridSample", make_floats(2, 2, *shape), grid, **options)
    # A single aligned row is at 0 in PyTorch and here, and at an end in ONNX Runtime.
    for align_corners, size in [(0, 1), *itertools.product([0, 1], range(2, 50))]:
        add("AffineGrid", make_floats(2, 2, 3), [2, 1, size, 3], align_corners=align_corners)
    for align_corners in 0, 1:
        add(
            "AffineGrid",
            make_floats(2, 3, 4),
            np.array([2, 1, 2, 3, 4]),
            align_corners=align_corners,
        )


def add_normalization_cases(add):
    for shape, epsilon in itertools.product([(3, 4), (2, 4, 3), (2, 4, 3, 2)], [None, 0.1]):
        x, vectors = make_floats(*shape), [abs(make_floats(4)) for _ in range(4)]
        add("BatchNormalization", x, *vectors, epsilon=epsilon)
        add("BatchNormalization", x, *vectors, training_mode=1, momentum=0.7, output_count=3)
        add("InstanceNormalization", x, *vectors[:2], epsilon=epsilon)
        add("GroupNormalization", x, *vectors[:2], num_groups=2, epsilon=epsilon, tolerance=1e-3)
        for axis in range(-len(shape), len(shape)):
            scale, offset = make_floats(*shape[axis:]), make_floats(*shape[axis:])
            add("LayerNormalization", x, scale, offset, axis=axis, output_count=3, tolerance=1e-3)
            add("RMSNormalization", x, scale, opset=23, axis=axis, epsilon=epsilon)
            for p in 1, 2:
                add("LpNormalization", x, axis=axis, p=p)
    add("LpNormalization", np.zeros((2, 2), "f4"))
    add("MeanVarianceNormalization", make_floats(2, 3, 4, 2))
    for options in sample_grid(
        size=[1, 3, 5, 9], alpha=[None, 0.5], beta=[None, 0.5], bias=[None, 2.0]
    ):
        add("LRN", make_floats(2, 6, 2, 3), **options)


def add_recurrent_cases(add):
    for op, gate_count, activations, variant in [
        ("RNN", 1, ["Relu"], {}),
        ("GRU", 3, ["HardSigmoid", "Softsign"], {"linear_before_reset": [0, 1]}),
        ("LSTM", 4, ["HardSigmoid", "Softsign", "LeakyRelu"], {"input_forget": [0, 1]}),
    ]:
        for options in sample_grid(
            30,
            direction=["forward", "reverse", "bidirectional"],
            clip=[None, 0.5],
            activations=[None, activations],
            lengths=[None, np.array([4, 1, 2], "i4"), np.array([3, 0, 4], "i4")],
            has_state=[False, True],
            **variant,
        ):
            count = 2 if options["direction"] == "bidirectional" else 1
            options["activations"] = options["activations"] and options["activations"] * count
            if options["activations"] and op != "RNN":
                options["activation_alpha"] = [0.3] * (gate_count - 2) * count
                options["activation_beta"] = [0.4] * count
            rows = gate_count * 2
            inputs = [
                make_floats(4, 3, 5),
                make_floats(count, rows, 5),
                make_floats(count, rows, 2),
            ]
            inputs += [make_floats(count, 2 * rows), options.pop("lengths")]
            if options.pop("has_state"):
                inputs.append(make_floats(count, 3, 2))
                inputs += [make_floats(count, 3, 2), make_floats(count, 6)] if op == "LSTM" else []
            output_count = 3 if op == "LSTM" else 2
            add(op, *inputs, hidden_size=2, output_count=output_count, tolerance=1e-4, **options)


def add_spectral_cases(add):
    for parts, axis, length in itertools.product([1, 2], [1, 2, -2], [None, 4, 9]):
        x = make_floats(2, 6, 7, parts)
        # ONNX Runtime's f32 twiddle factors lose a few digits.
        for options in {}, {"inverse": 1}, {"onesided": 1}:
            add("DFT", x, length, axis, tolerance=2e-4, **options)
            add("DFT", x, length, axis=axis, opset=17, tolerance=2e-4, **options)
        add("DFT", x, length, np.array(axis), tolerance=2e-4)
        if parts == 2:  # ONNX Runtime lacks the inverse transform to a real signal.
            add("DFT", x, length, axis, inverse=1, onesided=1, use_reference=True)
    for step, size, onesided in itertools.product([1, 3, 9], [4, 7], [0, 1]):
        x = make_floats(2, 23, 1)
        add("STFT", x, step, make_floats(size), onesided=onesided, tolerance=2e-4)
        add("STFT", x, step, None, np.array(size), onesided=onesided, tolerance=2e-4)
    for band_count, length in (8, 16), (20, 255), (40, 400):
        add("MelWeightMatrix", band_count, length, 16000, 30.0, 7600.0)


FAMILIES = [
    add_spectral_cases,
    add_convolution_cases,
    add_pooling_cases,
    add_resize_cases,
    add_grid_cases,
    add_normalization_cases,
    add_recurrent_cases,
]
