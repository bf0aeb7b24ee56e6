"""The ONNX sweep's cases for quantized ops."""

import itertools

import numpy as np

from sweep import make_floats, make_integers, sample_grid

MICROSOFT = "com.microsoft."


def make_bytes(dtype, *shape):
    """ONNX Runtime's AVX2 kernels saturate sums of two products, which 7-bit weights avoid."""
    return make_integers(*((0, 128) if dtype == "u1" else (-64, 64)), *shape, dtype=dtype)


def make_scales(*shape):
    return np.asarray(np.abs(make_floats(*shape)) / 20 + 0.02, "f4")


def make_quantized(dtype, *shape):
    """A tensor, its scale and its zero point."""
    return make_bytes(dtype, *shape), make_scales(), make_bytes(dtype)


def add_conversion_cases(add):
    for domain, dtype in itertools.product(["", MICROSOFT], ["u1", "i1", "u2", "i2"]):
        for shape, options in ((), {}), ((1,), {}), ((3,), {"axis": 1}), ((5,), {"axis": -1}):
            settings = make_scales(*shape), make_integers(0, 99, *shape, dtype=dtype)
            add(domain + "QuantizeLinear", 5 * make_floats(2, 3, 5), *settings, **options)
            x = make_integers(0, 127, 2, 3, 5, dtype=dtype)
            add(domain + "DequantizeLinear", x, *settings, **options)
            add(domain + "DequantizeLinear", x, settings[0], **options)
    add("QuantizeLinear", np.arange(-5, 600, dtype="f4"), 2.0)
    add("QuantizeLinear", np.arange(-300, 300, dtype="f4"), 2.0, output_dtype=3, use_reference=True)
    add("DequantizeLinear", make_integers(-99999, 99999, 7, dtype="i4"), 0.25)
    for axis, shape in (1, (2, 2, 5)), (2, (2, 3, 3)):
        settings = make_scales(*shape), make_bytes("i1", *shape)
        add("QuantizeLinear", make_floats(2, 3, 5), *settings, axis=axis, block_size=2)
        add("DequantizeLinear", make_bytes("i1", 2, 3, 5), *settings, axis=axis, block_size=2)
    x = make_floats(4, 9)
    for values in x, np.abs(x), -np.abs(x), 0 * x:
        add("DynamicQuantizeLinear", values, output_count=3)


def add_matmul_cases(add):
    for a_dtype, b_dtype in ("u1", "u1"), ("u1", "i1"), ("i1", "i1"):
        for shape, columns in itertools.product([(3, 7), (2, 3, 1500)], [(), (4,)]):
            a, a_scale, a_zero = make_quantized(a_dtype, *shape)
            b = make_bytes(b_dtype, shape[-1], 4)
            b_scale, b_zero = make_scales(*columns), make_bytes(b_dtype, *columns)
            operands = a, a_scale, a_zero, b, b_scale, b_zero
            y = np.array(shape[-1] / 50, "f4"), make_bytes(a_dtype)
            add("MatMulInteger", a, b)
            add("MatMulInteger", a, b, a_zero, b_zero)
            add("QLinearMatMul", *operands, *y)
            bias = make_floats(4)
            add(MICROSOFT + "MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, bias)
            add(MICROSOFT + "DynamicQuantizeMatMul", make_floats(*shape), b, b_scale, b_zero, bias)
            offsets = make_integers(-999, 999, 4, dtype="i4")
            add(MICROSOFT + "QGemm", *operands, offsets, alpha=0.5)
            add(MICROSOFT + "QGemm", *operands[:3], b.T.copy(), *operands[4:], None, *y, transB=1)
    for options in sample_grid(K=[16, 34, 96], bits=[2, 4, 8], block_size=[16, 32]):
        blocks, bits = -(-options["K"] // options["block_size"]), options["bits"]
        a = make_floats(2, 3, options["K"])
        b = make_integers(0, 256, 5, blocks, options["block_size"] * bits // 8, dtype="u1")
        packed = make_integers(0, 256, 5, -(-blocks * bits // 8), dtype="u1")
        for rest in (), (packed, None, make_floats(5)), (make_floats(5, blocks),):
            inputs = a, b, make_scales(5, blocks), *rest
            add(MICROSOFT + "MatMulNBits", *inputs, N=5, tolerance=1e-4, **options)


def add_layer_cases(add):
    for dtype in "u1", "i1":
        x, y = make_quantized(dtype, 2, 4, 6, 7), (make_scales(), make_bytes(dtype))
        for options in sample_grid(
            group=[1, 2], strides=[[1, 1], [2, 1]], pads=[None, [1, 0, 2, 1]]
        ):
            w = make_bytes(dtype, 6, 4 // options["group"], 3, 3)
            add("ConvInteger", x[0], w, x[2], make_bytes(dtype), **options)
            for channels in (), (6,):
                weights = w, make_scales(*channels) / np.float32(50), np.full(channels, 3, dtype)
                bias = make_integers(-999, 999, 6, dtype="i4")
                add("QLinearConv", *x, *map(np.asarray, weights), *y, bias, **options)
        for op in "QLinearAdd", "QLinearMul":
            add(MICROSOFT + op, *x, *make_quantized(dtype, 4, 1, 7), *y)
        add(MICROSOFT + "QLinearSigmoid", *x, *y)
        add(MICROSOFT + "QLinearLeakyRelu", *x, *y, alpha=0.3)
        add(MICROSOFT + "QLinearConcat", *y, *x, *make_quantized(dtype, 2, 1, 6, 7), axis=1)
        probabilities = np.array(1 / 256, "f4"), np.array(np.iinfo(dtype).min, dtype)
        for options in {"opset_attribute": 11, "axis": 2}, {"opset_attribute": 13}:
            add(MICROSOFT + "QLinearSoftmax", *x, *probabilities, **options)
        for layout in 0, 1:
            add(MICROSOFT + "QLinearGlobalAveragePool", *x, *y, channels_last=layout)
            add(MICROSOFT + "QLinearAveragePool", *x, *y, kernel_shape=[3, 3], channels_last=layout)
    x, w = make_quantized("u1", 2, 3, 8), make_quantized("i1", 8, 24)
    inputs = (
        x[0],
        w[0],
        make_floats(24),
        np.asarray(x[1] / 9),
        w[1],
        np.array([3, 2], "i4"),
        x[2],
        w[2],
    )
    add(MICROSOFT + "QAttention", *inputs, num_heads=2, tolerance=1e-4)


FAMILIES = [add_conversion_cases, add_matmul_cases, add_layer_cases]
