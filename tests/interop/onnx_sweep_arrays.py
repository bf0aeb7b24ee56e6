"""The ONNX sweep's cases for element-wise ops, reductions, shapes, indexing and control flow."""

import itertools

import numpy as np
from onnx import TensorProto, numpy_helper, parser

from sweep import SPECIAL_VALUES, make_floats, make_integers, random, sample_grid

SPECIAL = np.array(SPECIAL_VALUES, "f4")
FINITE = SPECIAL[np.isfinite(SPECIAL)]
INT64_MAX = 2**63 - 1


def add_unary_cases(add):
    ops = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg Reciprocal
        Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh Relu Elu Selu LeakyRelu
        HardSigmoid HardSwish Gelu Identity"""
    for op in ops.split():
        for x in FINITE, make_floats(3, 7), make_floats(0, 2), make_floats(5, dtype="f8"):
            add(op, x)
        add(op, make_floats(9, dtype="f2"), tolerance=4e-3)
        add(op, make_integers(-9, 9, 9, dtype="i4"))
    for alpha in -0.5, 0.0, 2.0:
        for op in "Elu", "Selu", "LeakyRelu", "HardSigmoid", "ThresholdedRelu":
            add(op, FINITE, alpha=alpha)
        add("Shrink", FINITE, bias=alpha, lambd=1.0)
    add("Celu", FINITE, alpha=2.0)
    add("Mish", FINITE)
    add("Gelu", FINITE, approximate="tanh")
    add("IsNaN", SPECIAL)
    for options in sample_grid(detect_negative=[0, 1], detect_positive=[0, 1]):
        add("IsInf", SPECIAL, **options)
    for low, high in itertools.product([None, -1.0, 2.0], [None, 1.0]):
        add("Clip", FINITE, low, high)
        add("Clip", FINITE, opset=6, min=low, max=high)
    add("Clip", make_integers(-9, 9, 9), None, 3)
    add("Clip", np.array([2**62 + 1, -(2**62) - 1]))
    add("Not", FINITE > 0)
    add("BitwiseNot", make_integers(0, 200, 5, dtype="u1"))
    add("BitCast", FINITE, opset=26, to=TensorProto.INT32, use_reference=True)
    dtypes = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
    for source, target in itertools.product(dtypes, dtypes):
        x = np.array([0, 0.6, 1, 1.5, 2.5, 100.9]).astype(source)
        add("CastLike", x, np.zeros(1, target))
    for target in TensorProto.INT8, TensorProto.UINT8, TensorProto.INT32, TensorProto.BOOL:
        add("Cast", np.array([-1, 300, -300, 2**40 + 5]), to=target)
    add("Cast", np.array([-0.9, -1.5, 2.7], "f4"), to=TensorProto.INT64)


def add_binary_cases(add):
    ops = """Add Sub Mul Div Pow Mod Equal Less LessOrEqual Greater GreaterOrEqual BitwiseAnd
        BitwiseOr BitwiseXor Max Min Sum Mean"""
    for op in ops.split():
        add(op, SPECIAL[:, None], SPECIAL, fmod=1 if op == "Mod" else None)
        for dtype in "i1", "u1", "i4", "u4", "i8", "u8":
            a = np.array([[-7], [-1], [0], [2], [100]]).astype(dtype)
            b = np.array([1, 2, 3, 4] if op == "Pow" else [-3, -1, 2, 7]).astype(dtype)
            add(op, a, b)
            if op == "Mod":
                add(op, a.astype("i1").astype(dtype) % 101, b % 101, fmod=1)
    bases = np.array([[-1], [-2], [0.5], [1]], "f4")
    for exponent in [16777217, 16777216, -3, 0], [3, 2]:
        add("Pow", bases, np.array(exponent))
        add("Pow", bases, exponent)
    add("Pow", np.array([1000, 3], "f2"), np.array([0.3, 7.7], "f4"))
    add("Pow", np.array([2, 9, 10]), np.array([0.5, 0.5, 3], "f4"))
    for op in "And", "Or", "Xor":
        add(op, FINITE[:, None] > 0, FINITE < 1)
    for direction, dtype in itertools.product(["LEFT", "RIGHT"], ["u1", "u4", "u8"]):
        add(
            "BitShift",
            np.array([[1], [200]], dtype),
            np.array([0, 3, 7], dtype),
            direction=direction,
        )
    add("Where", FINITE[:, None] > 0, SPECIAL, make_floats(1))
    for shape in (), (4,), (3, 1), (2, 3, 4):
        add("PRelu", make_floats(2, 3, 4), make_floats(*shape))


def add_matmul_cases(add):
    shapes = [(3,), (2, 3), (1, 2, 3), (4, 1, 2, 3)], [(3,), (3, 5), (2, 3, 1)]
    for a, b in itertools.product(*shapes):
        add("MatMul", make_floats(*a), make_floats(*b))
        add("MatMul", make_integers(-9, 9, *a), make_integers(-9, 9, *b))
    add("MatMul", make_floats(2, 0), make_floats(0, 3))
    for options in sample_grid(
        transA=[0, 1], transB=[0, 1], alpha=[1.0, 0.5], beta=[0.0, 1.0, 2.0]
    ):
        for c in None, make_floats(3, 1), np.array([np.nan, np.inf, 1], "f4"):
            add("Gemm", make_floats(3, 3), make_floats(3, 3), c, **options)
    for equation in "ij,jk", "ij,kj->ik", "...j,...j->...", "ii,ij->j", "ji,jk", "Ba, aC":
        add("Einsum", make_floats(3, 3), make_floats(3, 3), equation=equation)
    for shape in (1, 1), (4, 4), (2, 3, 3):
        add("Det", make_floats(*shape))


def add_reduction_cases(add):
    for name in [
        "Sum",
        "Prod",
        "Max",
        "Min",
        "L1",
        "L2",
        "SumSquare",
        "Mean",
        "LogSum",
        "LogSumExp",
    ]:
        op = "Reduce" + name
        for axes, keepdims in itertools.product([None, [0], [-1, 0], [1]], [0, 1]):
            add(op, abs(make_floats(2, 3, 4)), axes, keepdims=keepdims)
            add(op, abs(make_floats(2, 1, 4)), opset=11, axes=axes, keepdims=keepdims)
        if name != "Mean":
            add(op, make_floats(2, 0), [1])
        add(op, abs(make_floats(2, 3)), np.zeros(0, "i8"), noop_with_empty_axes=1)
        if not name.startswith("Log"):
            add(op, make_integers(-9, 9, 4, 3, dtype="i4"), [1])
    for options in sample_grid(axis=[0, 1, -1], keepdims=[0, 1], select_last_index=[0, 1]):
        for op in "ArgMax", "ArgMin":
            add(op, make_integers(0, 3, 4, 5, 3, dtype="f4"), **options)
    for options in sample_grid(exclusive=[0, 1], reverse=[0, 1]):
        for axis in 0, -1, np.array(1):
            add("CumSum", make_floats(3, 4), axis, **options)
            add("CumProd", make_floats(3, 4), axis, opset=26, use_reference=True, **options)
    for op, opset, axis in itertools.product(
        ["Softmax", "LogSoftmax", "Hardmax"], [11, 13], [None, 0, 1, -2, -1]
    ):
        add(op, make_integers(0, 3, 2, 3, 4, dtype="f4"), opset=opset, axis=axis)


def add_shape_cases(add):
    x = make_floats(2, 3, 4)
    for shape in [0, -1], [-1, 0, 2], [24], [0, 0, 2, 2], [4, 0, -1]:
        add("Reshape", x, shape)
        add("Reshape", x, np.array(shape))
    add("Reshape", make_floats(0, 3), [3, 0], allowzero=1)
    for axis in range(-3, 4):
        add("Flatten", x, axis=axis)
        add("Unsqueeze", x, [axis])
        add("Concat", x, x, axis=axis)
    add("Unsqueeze", x, [4, 0])
    for axes in None, [1], [-1, 1]:
        add("Squeeze", make_floats(2, 1, 3, 1), axes)
    for perm in [None, *itertools.permutations(range(3))]:
        add("Transpose", x, perm=perm)
    for options in sample_grid(start=[None, -9, -1, 1, 9], end=[None, -9, -1, 2, 9]):
        add("Shape", x, **options)
    add("Size", x)
    for shape in [1], [2, 1, 1, 1], [1, 5, 4], [0, 1]:
        add("Expand", make_floats(3, 1, 4), shape)
    for repeats in [1, 1, 1], [2, 1, 3], [1, 0, 2]:
        add("Tile", x, repeats)
    for size, count in itertools.product(range(1, 9), range(1, 5)):
        add("Split", make_floats(2, size), axis=-1, num_outputs=count, output_count=count)
    add("Split", x, [1, 0, 3], axis=2, output_count=3)
    bounds = [-INT64_MAX, -9, -5, -3, -1, 0, 1, 3, 9]
    for start, end, step in itertools.product(bounds, bounds, [-2, -1, 1, 2]):
        add("Slice", make_floats(3), [start], [end], [0], [step])
    add("Slice", x, np.array([-9, 1]), [-9, INT64_MAX], [-1, 1], np.array([-1, 1]))
    for mode in "constant", "reflect", "edge", "wrap":
        for before, after in itertools.product([-1, 0, 1, 2], repeat=2):
            add("Pad", make_floats(2, 5), [0, before, 1, after], 7.0, mode=mode)
        add("Pad", x, [1, 2], None, [-1], mode=mode)
    for upper, k in itertools.product([0, 1], [None, -5, -1, 2, 5]):
        add("Trilu", x, k, upper=upper)
        add("EyeLike", x[0], k=k)
    for block, mode in itertools.product([1, 2, 3], ["DCR", "CRD"]):
        add("DepthToSpace", make_floats(2, 36, 2, 3), blocksize=block, mode=mode)
        add("SpaceToDepth", make_floats(2, 2, 6, 12), blocksize=block)
    add("ReverseSequence", x, np.array([2, 1, 2]))
    add("ReverseSequence", x, np.array([3, 1]), batch_axis=0, time_axis=1)
    for start, stop, step in itertools.product([0, 0.1, 3], [0.3, 1, 2.1], [0.01, 0.1, 0.3, -0.1]):
        add("Range", float(start), float(stop), step, tolerance=1e-4)
    for start, stop, step in itertools.product([-3, 5], [-4, 5, 11], [-2, 3]):
        add("Range", np.array(start), stop, step)
    for value in {"value_float": 1.5}, {"value_ints": [1, 2]}, {"value_floats": [0.1]}:
        add("Constant", **value)
    for shape in [2, 3], [0], np.zeros(0, "i8"):
        add("ConstantOfShape", shape, value=numpy_helper.from_array(np.array([7], "i4")))
    add("CenterCropPad", x, [5, 2, 3])


def add_index_cases(add):
    x = make_floats(3, 4, 5)
    for axis in range(-3, 3):
        for shape in (), (0,), (2, 2):
            add("Gather", x, make_integers(-3, 3, *shape), axis=axis)
        add("GatherElements", x, make_integers(-3, 3, 2, 3, 2, dtype="i4"), axis=axis)
        distinct = np.moveaxis(np.broadcast_to([-1, 0], (2, 2, 2)), -1, axis).copy()
        add("Scatter", x, distinct, make_floats(2, 2, 2), opset=9, axis=axis)
        for reduction in "add", "mul", "max", "min":
            indices = make_integers(-3, 3, 3, 3, 3)
            add("ScatterElements", x, indices, make_floats(3, 3, 3), axis=axis, reduction=reduction)
        for largest, k in itertools.product([0, 1], [0, 1, 3]):
            ties = make_integers(0, 4, 3, 4, 5, dtype="f4")
            add("TopK", ties, [k], axis=axis, largest=largest, output_count=2)
        add("OneHot", make_integers(-6, 6, 2, 3), 4, [0.5, 2.0], axis=axis)
        add("Compress", x, np.array([True, False, True]), axis=axis)
    add("Compress", x, make_floats(9) > 0)
    for batch_dims, depth in (0, 1), (0, 3), (1, 1), (1, 2), (2, 1):
        add("GatherND", x, make_integers(-3, 3, 3, 4, depth), batch_dims=batch_dims)
    for reduction in "none", "add", "mul", "max", "min":
        add("ScatterND", x, np.array([[0, -1], [2, 1]]), make_floats(2, 5), reduction=reduction)
    for mode, starts in ("linear", [0, 1, 2]), ("circular", [3, 1, 6]):
        update = make_floats(3, 2, 5)
        add("TensorScatter", x, update, np.array(starts), opset=24, mode=mode, use_reference=True)
    for options in sample_grid(axis=[None, 0, -1], sorted=[0, 1]):
        add("Unique", make_integers(0, 2, 6, 3, dtype="f4"), output_count=4, **options)
    for shape in (5,), (2, 3, 2), (0, 2):
        add("NonZero", make_integers(0, 2, *shape))
    for center, limit, overlap, score in itertools.product(
        [0, 1], [0, 2, 9], [0.0, 0.3], [None, 0.4]
    ):
        boxes, scores = (random.random(shape, "f4") for shape in [(2, 9, 4), (2, 2, 9)])
        add(
            "NonMaxSuppression",
            boxes,
            scores,
            [limit],
            [overlap],
            score and [score],
            center_point_box=center,
        )


def add_random_cases(add):
    """Only degenerate distributions have values that can be compared."""
    x = make_floats(2, 3)
    add("RandomUniform", shape=[2, 3], low=2.0, high=2.0)
    add("RandomUniformLike", x, low=2.0, high=2.0, dtype=TensorProto.DOUBLE)
    add("RandomNormal", shape=[3], mean=2.0, scale=1e-9)
    add("RandomNormalLike", x, mean=2.0, scale=1e-9)
    add("Bernoulli", np.array([0, 1, 1, 0], "f4"), use_reference=True)
    for opset in 7, 12:
        add("Dropout", x, opset=opset)
    add("Dropout", x, 0.0, True, output_count=2)


def add_control_cases(add):
    branches = {
        f"{name}_branch": parser.parse_graph(
            f"b () => (float[3] y) {{ y = Constant<value = float[3] {{{values}}}>() }}"
        )
        for name, values in [("then", "1, 2, 3"), ("else", "4, 5, 6")]
    }
    for condition in True, False, np.array(True), np.array([False]):
        add("If", condition, **branches)
    loop_body = parser.parse_graph("""b (int64 i, bool go, float a) => (bool c, float b, float s) {
        b = Add(a, a)  s = Neg(b)  limit = Constant<value = float {20}>()  c = Less(b, limit) }""")
    for count, condition in itertools.product([None, 1, 3, 9], [True, np.array(True)]):
        add("Loop", count, condition, np.array(1, "f4"), body=loop_body, output_count=2)
    scan_body = parser.parse_graph(
        "b (float[3] a, float[3] x) => (float[3] b, float[3] y) { b = Add(a, x)  y = Mul(b, x) }"
    )
    for options in sample_grid(
        scan_input_axes=[[0], [-1]],
        scan_output_axes=[[0], [1]],
        scan_input_directions=[[0], [1]],
        scan_output_directions=[[0], [1]],
    ):
        inputs = make_floats(3), make_floats(3, 3)
        add("Scan", *inputs, body=scan_body, num_scan_inputs=1, output_count=2, **options)


FAMILIES = [
    add_unary_cases,
    add_binary_cases,
    add_matmul_cases,
    add_reduction_cases,
    add_shape_cases,
    add_index_cases,
    add_random_cases,
    add_control_cases,
]
