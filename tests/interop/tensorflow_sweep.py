"""Compares every TensorFlow import rule with TensorFlow, over many sizes and attributes.

usage: tensorflow_sweep.py RUN_MODELS [OP...]
"""

import itertools
import sys

import numpy as np
import tensorflow as tf

from command import Report
from sweep import (
    SPECIAL_VALUES,
    Case,
    declare_shape,
    describe_arguments,
    make_floats,
    make_integers,
    run_sweep,
    sample_grid,
)

SPECIAL = np.array(SPECIAL_VALUES, "f4")
FINITE = SPECIAL[np.isfinite(SPECIAL)]


class CaseCollector:
    def __init__(self, selected_ops):
        self.selected_ops, self.cases, self.rejected_count = selected_ops, [], 0

    def __call__(self, op, *inputs, result_count=None, **attributes):
        """Arrays are fed, a tuple is a list of tensors, and other inputs become constants."""
        if self.selected_ops and op not in self.selected_ops:
            return
        function = getattr(tf.raw_ops, op).__wrapped__
        feeds = {}

        def declare_input(value):
            if isinstance(value, tuple):
                return list(map(declare_input, value))
            if not isinstance(value, np.ndarray):
                return tf.constant(value)
            # A quantized dtype is a record with one field.
            plain = value[value.dtype.names[0]] if value.dtype.names else value
            feeds[name := f"input{len(feeds)}"] = plain
            shape = declare_shape(value, len(self.cases) % 3) if len(feeds) == 1 else value.shape
            return tf.compat.v1.placeholder(value.dtype, shape, name)

        try:
            results = tf.nest.flatten(function(*inputs, **attributes))[:result_count]
            with tf.Graph().as_default() as graph:
                function(*map(declare_input, inputs), **attributes)
        except (tf.errors.OpError, TypeError, ValueError):
            self.rejected_count += 1
            return
        model = graph.as_graph_def().SerializeToString()
        expected = [result.numpy() for result in results]
        self.cases.append(Case(op, describe_arguments(inputs, attributes), model, feeds, expected))


def add_elementwise_cases(add):
    ops = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg Reciprocal
        Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh Relu Rsqrt Square Erfc Expm1
        Log1p Lgamma Digamma Rint Relu6 Selu Elu LeakyRelu IsNan IsInf IsFinite ZerosLike OnesLike
        StopGradient Identity Snapshot Softmax LogSoftmax"""
    for op in ops.split():
        for x in FINITE, make_floats(3, 7), make_floats(5, dtype="f8"):
            # Eager LeakyRelu converts f64 to its default type.
            add(op, x.astype("f4") if op == "LeakyRelu" else x)
        if op != "Round":  # TensorFlow's kernel returns zeros for integers.
            add(op, make_integers(-9, 9, 9, dtype="i4"))
        if op.startswith("Is"):
            add(op, SPECIAL)
    add("LeakyRelu", FINITE, alpha=2.0)
    ops = """Add AddV2 Sub Mul Div RealDiv FloorDiv FloorMod Pow Maximum Minimum SquaredDifference
        Atan2 Less LessEqual Greater GreaterEqual Equal NotEqual DivNoNan"""
    tenths = np.arange(-9, 12, dtype="f4") / 10
    for op in ops.split():
        add(op, FINITE[:, None], FINITE)
        add(op, tenths[:, None], tenths)
        for dtype in "u1", "i4", "i8":
            b = np.array([1, 2, 3] if op == "Pow" else [-3, 2, 7]).astype(dtype)
            add(op, np.array([[-7], [-1], [0], [100]]).astype(dtype), b)
    for op in "LogicalAnd", "LogicalOr":
        add(op, FINITE[:, None] > 0, FINITE < 1)
    add("LogicalNot", FINITE > 0)
    add("AddN", (FINITE, FINITE, FINITE))
    add("IdentityN", (FINITE, SPECIAL))
    add("PlaceholderWithDefault", FINITE, shape=[None])
    for shape in (), (3,), (3, 3):
        for op in "Select", "SelectV2":
            add(op, np.asarray(make_floats(*shape) > 0), make_floats(3, 3), make_floats(3, 3))
    for source, target in itertools.product(
        ["?", "i1", "u1", "i4", "i8", "f2", "f4", "f8"], repeat=2
    ):
        add("Cast", np.array([0, 0.6, 2.5, 100.9]).astype(source), DstT=np.dtype(target))


def add_reduction_cases(add):
    for op in ["Sum", "Mean", "Prod", "Max", "Min", "Any", "All"]:
        for axes, keep_dims in itertools.product(
            [0, [-1, 0], [1], np.zeros(0, "i4")], [False, True]
        ):
            for x in make_floats(2, 3, 4), make_integers(-9, 9, 2, 3, 4), make_floats(2, 3, 4) > 0:
                add(op, x, axes, keep_dims=keep_dims)
        add(op, make_floats(2, 0), 1)
    for axis in 0, 1, -1:
        for op, dtype in itertools.product(["ArgMax", "ArgMin"], [tf.int32, tf.int64]):
            add(op, make_integers(0, 3, 4, 5, dtype="f4"), axis, output_type=dtype)
        for options in sample_grid(exclusive=[False, True], reverse=[False, True]):
            for op in "Cumsum", "Cumprod":
                add(op, make_floats(3, 4), axis, **options)
    for equation in "ij,jk->ik", "...j,...j->...", "ii,ij->j":
        add("Einsum", (make_floats(3, 3), make_floats(3, 3)), equation=equation)
    for left, right in itertools.product([False, True], repeat=2):
        add("MatMul", make_floats(3, 3), make_floats(3, 3), transpose_a=left, transpose_b=right)
        add("BatchMatMul", make_floats(2, 3, 3), make_floats(2, 3, 3), adj_x=left, adj_y=right)
        add("BatchMatMulV2", make_floats(2, 1, 3, 3), make_floats(4, 3, 3), adj_x=left, adj_y=right)
        for dtypes in itertools.product(["i1", "u1"], repeat=2):
            matrices = [make_integers(0, 127, 2, 3, 3, dtype=dtype) for dtype in dtypes]
            add("BatchMatMulV3", *matrices, Tout=tf.int32, adj_x=left, adj_y=right)


def add_array_cases(add):
    x = make_floats(2, 3, 4)
    for op in "Shape", "Size", "Rank":
        add(op, x)
    add("Shape", x, out_type=tf.int64)
    for shape in [-1], [4, -1, 2], np.array([6, 4]):
        add("Reshape", x, shape)
    for axis in range(-3, 3):
        add("ExpandDims", x, axis)
        add("ReverseV2", x, [axis])
        add("Pack", (x, x), axis=axis)
        add("Unpack", x, num=x.shape[axis], axis=axis)
        add("ConcatV2", (x, x), axis)
        add("Concat", axis, (x, x))
        add("Split", axis, make_floats(2, 4, 6), num_split=2)
        add("SplitV", x, [1, -1, 0], axis, num_split=3)
        add("OneHot", make_integers(-2, 6, 2, 3), 4, 2.0, 0.5, axis=axis)
        for shape in (), (2, 2):
            add("GatherV2", x, make_integers(0, 2, *shape), axis)
    for axes in [], [1], [-1, 1]:
        add("Squeeze", make_floats(2, 1, 3, 1), axis=axes)
    for permutation in itertools.permutations(range(3)):
        add("Transpose", x, list(permutation))
    add("BroadcastTo", make_floats(3, 1), [2, 3, 4])
    add("Fill", [2, 3], 1.5)
    add("Gather", x, [[1, 0]])
    add("TopKV2", x, 2)
    add("ClipByValue", x, -0.5, 0.25)
    add("CheckNumerics", x, message="x")
    add("EnsureShape", x, shape=[None, 3, 4])
    add("Tile", x, [2, 0, 1])
    add("Tile", x, [2, 1, 3])
    for depth in 1, 2, 3:
        add("GatherNd", x, make_integers(0, 2, 5, depth))
    for lower, upper in itertools.product([-1, 0, 2], repeat=2):
        add("MatrixBandPart", x, lower, upper)
    for start, stop, step in itertools.product(
        [0, 0.1, 0.7, 3], [0.3, 1, 2.1], [0.01, 0.1, 0.3, -0.1]
    ):
        add("Range", float(start), float(stop), step)
        add("Range", *(np.array(value, "f8") for value in (start, stop, step)))
    for start, stop, step in itertools.product([-3, 5], [-4, 5, 11], [-2, 3]):
        add("Range", start, stop, step)
    for begin, size in itertools.product([0, 1, 3], [-1, 0, 2]):
        add("Slice", x, [0, 1, begin], [-1, 1, size])
    bounds = [[-9, 1], [-1, -9], [0, 9], [1, -1], [9, 2]]
    masks = {
        f"{name}_mask": [0, 1, 2]
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    }
    for options in sample_grid(
        400, begin=bounds, end=bounds, strides=[[1, 1], [-1, 2], [1, -2]], **masks
    ):
        add("StridedSlice", x, *map(options.pop, ["begin", "end", "strides"]), **options)
    for paddings in [[0, 0], [1, 2], [3, 0]], [[1, 1], [3, 0], [0, 4]]:
        add("Pad", x, paddings)
        add("PadV2", x, paddings, 7.0)
        for mode in "REFLECT", "SYMMETRIC":
            add("MirrorPad", x, paddings, mode=mode)


def add_image_cases(add):
    for size, window, stride, dilation, padding in itertools.product(
        [5, 6], [1, 2, 3], [1, 2, 3], [1, 2], ["VALID", "SAME", "EXPLICIT"]
    ):
        x = make_floats(2, size, 7, 4)
        options = {"strides": [1, stride, stride, 1], "padding": padding}
        if padding == "EXPLICIT":
            options["explicit_paddings"] = [0, 0, 1, 0, 0, 1, 0, 0]
        if dilation == 1:
            add("MaxPool", x, ksize=[1, window, 2, 1], **options)
            add("AvgPool", x, ksize=[1, window, 2, 1], **options)
            if padding != "EXPLICIT":
                pooled = tf.raw_ops.MaxPool(input=x, ksize=[1, window, 2, 1], **options).numpy()
                upstream = make_floats(*pooled.shape)
                add("MaxPoolGrad", x, pooled, upstream, ksize=[1, window, 2, 1], **options)
            add("DepthwiseConv2dNative", x, make_floats(window, 2, 4, 2), **options)
            filters = make_floats(window, 2, 4, 3)
            gradient = make_floats(*tf.raw_ops.Conv2D(input=x, filter=filters, **options).shape)
            add("Conv2DBackpropInput", list(x.shape), filters, gradient, **options)
        filters = make_floats(window, 2, 4 if size == 5 else 2, 6)
        add("Conv2D", x, filters, dilations=[1, dilation, 1, 1], **options)
    x = make_floats(2, 4, 4, 4)
    for data_format in "NHWC", "NCHW":
        add("BiasAdd", x, make_floats(4), data_format=data_format)
        for version, is_training in itertools.product(["", "V2", "V3"], [False, True]):
            vectors = [abs(make_floats(4)) for _ in range(4)]
            options = {"is_training": is_training, "data_format": data_format, "epsilon": 0.01}
            add("FusedBatchNorm" + version, x, *vectors, result_count=1, **options)
    for op in "SpaceToDepth", "DepthToSpace":
        add(op, x, block_size=2)
    for shape, block in itertools.product(
        [(4,), (4, 2), (4, 2, 1), (4, 4, 2, 3)], [[2], [2, 2], [1, 2, 2]]
    ):
        for margins in [0, 0], [1, 1], [0, 2]:
            for op in "SpaceToBatchND", "BatchToSpaceND":
                add(op, make_floats(4, *shape), block, [margins] * len(block))
    for op, limit in ("ResizeNearestNeighbor", None), ("ResizeBilinear", 100):
        for options in sample_grid(
            limit,
            length=[1, 2, 3, 7, 14, 26, 41],
            size=[1, 5, 18, 22, 47, 82, 98],
            align_corners=[False, True],
            half_pixel_centers=[False, True],
        ):
            add(
                op, make_floats(1, 2, options.pop("length"), 1), [3, options.pop("size")], **options
            )


def add_volume_cases(add):
    x = make_floats(2, 4, 5, 6, 2)
    for window, stride, padding in itertools.product([1, 2, 3], [1, 2], ["VALID", "SAME"]):
        options = {"strides": [1, stride, 1, stride, 1], "padding": padding}
        for op in "MaxPool3D", "AvgPool3D":
            add(op, x, ksize=[1, window, 2, 3, 1], **options)
        filters = make_floats(window, 2, 3, 2, 3)
        add("Conv3D", x, filters, **options)
        gradient = make_floats(*tf.raw_ops.Conv3D(input=x, filter=filters, **options).shape)
        add("Conv3DBackpropInputV2", list(x.shape), filters, gradient, **options)


def add_layer_cases(add):
    x = make_floats(2, 3, 4, 5)
    add("LRN", x, depth_radius=1, bias=2.0, alpha=0.3, beta=0.75)
    for options in sample_grid(mode=["REFLECT", "SYMMETRIC"], resize_align_corners=[False, True]):
        # TensorFlow's kernel disagrees with its three unfused ops from the second example on.
        inputs = x[:1], [5, 7], [[0, 0], [1, 2], [2, 0], [0, 0]], make_floats(2, 2, 5, 3)
        add("FusedResizeAndPadConv2D", *inputs, strides=[1, 2, 1, 1], padding="SAME", **options)
    for low, high in (-1.3, 0.9), (0.2, 2.0), (-0.4, 3.0):
        for options in sample_grid(num_bits=[3, 8], narrow_range=[False, True]):
            add("FakeQuantWithMinMaxArgs", x, min=low, max=high, **options)
            add("FakeQuantWithMinMaxVars", x, low, high, **options)
            add("FakeQuantWithMinMaxVarsPerChannel", x, [low] * 4 + [-2.0], [high] * 5, **options)
        for options in sample_grid(mode=["MIN_COMBINED", "MIN_FIRST", "SCALED"]):
            for dtype in tf.quint8, tf.qint8, tf.quint16:
                values = np.array([0, 1, 77, 127, -3]).astype(dtype.as_numpy_dtype)
                add("Dequantize", values, low, high, **options)
    shapes = (3, 2, 4), (2, 5), (2, 5), (9, 20), (5,), (5,), (5,), (20,)
    for options in sample_grid(use_peephole=[False, True], cell_clip=[-1.0, 0.7]):
        add("BlockLSTM", np.array(3), *(make_floats(*shape) for shape in shapes), **options)


if __name__ == "__main__":
    collector = CaseCollector(sys.argv[2:])
    for add_cases in (
        add_elementwise_cases,
        add_reduction_cases,
        add_array_cases,
        add_image_cases,
        add_volume_cases,
        add_layer_cases,
    ):
        add_cases(collector)
    print(f"TensorFlow rejected {collector.rejected_count} combinations")
    with Report() as report:
        run_sweep(sys.argv[1], "pb", collector.cases, sys.argv[2:], report)
