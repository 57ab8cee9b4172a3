"""Sends CuPy's calls of the CUDA runtime and driver to Python functions.

CuPy's modules find each other's C functions in the capsules of `__pyx_capi__` as they are imported,
so this must come first. The new functions are compiled, because one from ctypes cannot raise.
"""

import atexit
import ctypes
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

PRELUDE = """
#include <Python.h>
#include <type_traits>

PyObject* functions;

static PyObject* boxed(PyObject* value) { return Py_NewRef(value); }
static PyObject* boxed(long long value) { return PyLong_FromLongLong(value); }

template <class... Arguments> static PyObject* call(const char* name, Arguments... arguments) {
    PyObject* function = PyDict_GetItemString(functions, name);
    if (!function) return PyLong_FromLong(0);
    const char format[] = {'(', ((void)arguments, 'N')..., ')', 0};
    return PyObject_CallFunction(function, format, boxed(arguments)...);
}

// CuPy looks for an error after an int of -1 or a handle of 0.
template <class Result> static Result unboxed(PyObject* value) {
    if constexpr (std::is_pointer_v<Result>) {
        return value;
    } else {
        if (!value) return std::is_same_v<Result, int> ? -1 : 0;
        Result result = PyLong_AsLongLong(value);
        Py_DECREF(value);
        return result;
    }
}
"""


def _python_api(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_signature_of = _python_api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
_repoint = _python_api("PyCapsule_SetPointer", ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
_functions = {}


def _definition(name, capsule):
    result, _, listed = _signature_of(capsule).decode().removesuffix(")").partition("(")
    result = "PyObject*" if "*" in result else result
    # Cython's own parameters come last, and are left unread.
    types = [x for x in listed.split(", ") if x != "void" and "__pyx" not in x]
    parameters = ", ".join(f"{kind} x{n}" for n, kind in enumerate(types))
    arguments = "".join(f", x{n}" for n in range(len(types)))
    body = f'return unboxed<{result}>(call("{name}"{arguments}));'
    return f'extern "C" {result} rerouted_{name}({parameters}) {{ {body} }}'


def reroute(functions):
    """Takes the functions by the names that they have in CuPy's `runtime` or `driver`."""
    assert "cupy" not in sys.modules, "CuPy has already linked its modules"
    from cupy_backends.cuda.api import driver, runtime

    capsules = {}
    for name, function in functions.items():
        module = runtime if name in runtime.__pyx_capi__ else driver
        setattr(module, name, function)
        capsules[name] = module.__pyx_capi__[name]
    source = "\n".join([PRELUDE, *(_definition(*pair) for pair in capsules.items())])
    with tempfile.TemporaryDirectory() as folder:
        path, headers = Path(folder, "rerouted.so"), sysconfig.get_path("include")
        command = ["c++", "-std=c++17", "-shared", "-fPIC", f"-I{headers}", "-o", path, "-xc++"]
        subprocess.run([*command, "-"], input=source, text=True, check=True)
        library = ctypes.PyDLL(str(path))
    _functions.update(functions)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_functions))
    ctypes.py_object.in_dll(library, "functions").value = _functions
    # CuPy frees its memory while the interpreter is taking these functions' modules apart.
    atexit.register(_functions.clear)
    for name, capsule in capsules.items():
        _repoint(capsule, library[f"rerouted_{name}"])
