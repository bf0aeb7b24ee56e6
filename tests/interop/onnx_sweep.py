"""Compares every ONNX import rule with ONNX Runtime, over many sizes and attributes.

usage: onnx_sweep.py RUN_MODELS [OP...]
"""

import sys

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import onnx_sweep_arrays
import onnx_sweep_layers
import onnx_sweep_microsoft
import onnx_sweep_quantized
from command import Report
from sweep import Case, declare_shape, describe_arguments, run_sweep

ONNXRUNTIME_ERRORS = tuple(
    getattr(onnxruntime.capi.onnxruntime_pybind11_state, name)
    for name in ("Fail", "InvalidArgument", "InvalidGraph", "NotImplemented", "RuntimeException")
)


class CaseCollector:
    def __init__(self, selected_ops):
        self.selected_ops, self.cases, self.rejected_count = selected_ops, [], 0
        self.options = onnxruntime.SessionOptions()
        self.options.intra_op_num_threads = 1
        self.options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL

    def __call__(self, op, *inputs, opset=21, output_count=1, producer="", **attributes):
        """Arrays are fed, None is an omitted input, and other inputs become initializers.

        Four keywords are not attributes: `tolerance`; `outputs`, which names them or omits some;
        `expected`, for an op that ONNX Runtime has no CPU kernel for; and `use_reference`, which
        takes the expected values from ONNX's reference implementation where ONNX Runtime departs
        from the standard. `opset_attribute` is the attribute "opset".
        """
        if self.selected_ops and op not in self.selected_ops:
            return
        tolerance = attributes.pop("tolerance", Case.tolerance)
        use_reference = attributes.pop("use_reference", False)
        expected = attributes.pop("expected", None)
        outputs = attributes.pop("outputs", [f"output{i}" for i in range(output_count)])
        attributes["opset"] = attributes.pop("opset_attribute", None)
        domain, _, op_type = op.rpartition(".")
        attributes = {key: value for key, value in attributes.items() if value is not None}
        names = ["" if value is None else f"input{i}" for i, value in enumerate(inputs)]
        named = [(name, value) for name, value in zip(names, inputs, strict=True) if name]
        feeds = {name: value for name, value in named if isinstance(value, np.ndarray)}
        needs_image_size = "output_shape" in attributes or (
            attributes.get("auto_pad") == "SAME_LOWER"
            and op.endswith("Pool")
            and not attributes.get("count_include_pad")
        )
        shape_variant = len(self.cases) % (2 if needs_image_size else 3)
        graph = helper.make_graph(
            [helper.make_node(op_type, names, outputs, domain=domain, **attributes)],
            op,
            [declare_input(name, value, shape_variant) for name, value in feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in outputs if name],
            [make_initializer(name, value) for name, value in named if name not in feeds],
        )
        model = helper.make_model(
            graph,
            ir_version=10,
            producer_name=producer,
            opset_imports=[helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)],
        )
        try:
            if use_reference:
                expected = ReferenceEvaluator(model).run(None, feeds)
            elif expected is None:
                session = onnxruntime.InferenceSession(model.SerializeToString(), self.options)
                expected = session.run(None, feeds)
        except ONNXRUNTIME_ERRORS:
            self.rejected_count += 1
            return
        shown = {k: v for k, v in attributes.items() if not isinstance(v, onnx.GraphProto)}
        description = f"opset {opset}, {describe_arguments(inputs, shown)}"
        self.cases.append(
            Case(op, description, model.SerializeToString(), feeds, expected, tolerance)
        )


def declare_input(name, value, shape_variant):
    shape = declare_shape(value, shape_variant) if name == "input0" else value.shape
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def make_initializer(name, value):
    array = np.asarray(value)
    return numpy_helper.from_array(array.astype("f4") if array.dtype == "f8" else array, name)


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)
    collector = CaseCollector(sys.argv[2:])
    for module in onnx_sweep_arrays, onnx_sweep_layers, onnx_sweep_quantized, onnx_sweep_microsoft:
        for add_cases in module.FAMILIES:
            add_cases(collector)
    print(f"ONNX Runtime rejected {collector.rejected_count} combinations")
    with Report() as report:
        run_sweep(sys.argv[1], "onnx", collector.cases, sys.argv[2:], report)
