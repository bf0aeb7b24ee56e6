"""Checks the models that export_op_cases writes with ONNX's checker and ONNX Runtime."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from command import Report, relative_error


def check_export(directory, report):
    try:
        onnx.checker.check_model(directory / "model.onnx", full_check=True)
        session = onnxruntime.InferenceSession(directory / "model.onnx")
        results = session.run(
            None,
            {
                value.name: np.load(directory / f"{value.name}.npy")
                for value in session.get_inputs()
            },
        )
    except Exception as error:  # Neither library has a base class of its own.
        if "-f64-" in directory.name and "NOT_IMPLEMENTED" in str(error):
            return  # The file is valid, and f32 would lose precision.
        raise RuntimeError(str(error)) from error
    errors = [
        relative_error(result, np.load(directory / f"output{i}.npy"), floor=0.01)
        for i, result in enumerate(results)
    ]
    dtype = directory.name.split("-")[1]
    if dtype == "narrow":
        return  # Rounding after each op changes a floor or an argmax, so these need only run.
    if not np.max(errors) < {"f16": 1e-2, "bf16": 1e-1}.get(dtype, 1e-4):
        report.expect(f"{directory.name}: relative errors {errors}", False)


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)
    with tempfile.TemporaryDirectory() as root, Report() as report:
        subprocess.run([sys.argv[1], root], check=True)
        models = sorted(Path(root).glob("*/model.onnx"))
        for model in models:
            with report.case(model.parent.name):
                check_export(model.parent, report)
        report.expect(f"{len(models)} models were exported", len(models) > 0)
