"""Exchanges arrays with NumPy through DLPack, and compares how the two print them. The argument is
the library built from numpy_exchange.cc.
"""

import ctypes
import sys
import weakref

import numpy as np

from command import Report

CAPSULE_NAME, USED_CAPSULE_NAME = b"dltensor_versioned", b"used_dltensor_versioned"


def get_function(library, name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, library))


class Result:
    """The DLPack tensor that one of our functions returns for an array."""

    def __init__(self, library, name, array):
        api, address, text = ctypes.pythonapi, ctypes.c_void_p, ctypes.c_char_p
        get_pointer = get_function(api, "PyCapsule_GetPointer", address, ctypes.py_object, text)
        set_name = get_function(api, "PyCapsule_SetName", ctypes.c_int, ctypes.py_object, text)
        make_capsule = get_function(api, "PyCapsule_New", ctypes.py_object, address, text, address)
        capsule = array.__dlpack__(max_version=(1, 0))
        managed = get_pointer(capsule, CAPSULE_NAME)
        set_name(capsule, USED_CAPSULE_NAME)
        result = get_function(library, name, address, address)(managed)
        self.capsule = make_capsule(result, CAPSULE_NAME, None)

    def __dlpack__(self, **_):
        return self.capsule


def check_exchange(report, convert):
    for dtype in ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]:
        array = np.arange(24).reshape(2, 3, 4).astype(dtype)
        shared = [array, array[1], array[1, 2, 3, ...], array[None, :1]]
        copied = [array.T, array[:, ::-1, 1::2], np.broadcast_to(array[0, 0], (5, 4)), array[:0]]
        results = [(view, convert(view)) for view in shared + copied]
        report.expect(
            f"{array.dtype}: values and sharing",
            all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in results)
            and all(np.shares_memory(a, b) for a, b in results[: len(shared)]),
        )
    values = np.array([[1 + 2j, 3 - 4j], [5j, 6]]).T
    report.compare("complex", convert(values), np.stack([values.real, values.imag], -1), 0)

    array = np.ones(3)
    report.expect("writable", convert(array).flags.writeable)
    array.flags.writeable = False
    result, observer = convert(array), weakref.ref(array)
    report.expect("read-only", not result.flags.writeable)
    del array
    report.expect("the producer outlives its last view", observer() is not None)
    del result
    report.expect("the producer is then released", observer() is None)


def check_printing(report, format_array):
    generator = np.random.default_rng(0)
    for shape in [(1,), (90,), (1001,), (3, 40), (7, 200), (2, 3, 30), (30, 2, 7, 7), (2, 0)]:
        integers = generator.integers(-200, 200, shape)
        for array in (integers, integers / 8, integers > 0, integers.astype("u8") * (integers > 0)):
            report.expect(f"{array.dtype}{list(shape)} prints", format_array(array) == str(array))


def main(path):
    library = ctypes.PyDLL(path)

    def call(name, array):
        return np.from_dlpack(Result(library, name, array))

    with Report() as report:
        check_exchange(report, lambda array: call("import_and_export", array))
        check_printing(report, lambda array: call("print_tensor", array).tobytes().decode())


if __name__ == "__main__":
    main(sys.argv[1])
