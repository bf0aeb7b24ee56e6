"""Checks the command's .npz and CSV files against NumPy, in both directions."""

import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from command import Command, Report

DTYPES = {"bool": "?", "i8": "i1", "u16": "u2", "i64": "i8", "u64": "u8", "f32": "f4", "f64": "f8"}


def make_array(code):
    bits = np.random.default_rng(0).integers(0, 256, 1 << 16, np.uint8)
    array = bits < 128 if code == "?" else bits.view(code)
    return np.nan_to_num(array).reshape(-1, 4)


def check_dtype(command, report, name, code):
    directory, expected = command.directory, make_array(code)
    model = directory / "model.txtpb"
    model.write_text(
        f'format_version: 1 graph {{ nodes {{ names: "x" placeholder {{ dtype: "{name}" '
        'dims { name: "batch" } dims { size: 4 } } } }'
    )
    np.savez(directory / "stored", x=expected, other=np.array(["text"]))
    np.savez_compressed(directory / "compressed", x=np.asfortranarray(expected))
    number_format = "%.18e" if expected.dtype.kind == "f" else "%d"
    np.savetxt(directory / "in.csv", expected, number_format, ",", header="a,b,c,d")
    for source in ("stored.npz", "compressed.npz", "in.csv"):
        archive, table = directory / "out.npz", directory / "out.csv"
        outputs = f"--output=x={archive}", f"--output=x={table}"
        command("run", model, f"--input=x={directory / source}", *outputs)
        with np.load(archive) as arrays, zipfile.ZipFile(archive) as entries:
            results = [arrays["x"], np.loadtxt(table, code, delimiter=",", skiprows=1)]
            is_intact = entries.testzip() is None
        is_equal = all(result.tobytes() == expected.tobytes() for result in results)
        report.expect(f"{name} from {source}", is_intact and is_equal)


with tempfile.TemporaryDirectory() as temporary, Report() as checks:
    for dtype in DTYPES.items():
        check_dtype(Command(sys.argv[1], Path(temporary)), checks, *dtype)
