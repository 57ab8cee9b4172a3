"""Builds a kernel's source for the host, so that its logic can be run without a GPU."""

import ctypes
import hashlib
import os
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np

from mgbcore.backends.cuda.driver import INCLUDE

SHIM = Path(__file__).with_name("host_shim.h")
# A GPU faults on a misaligned access, so the host must too.
FLAGS = ["-std=c++17", "-O1", "-fPIC", "-w", "-ffp-contract=off", "-fno-strict-aliasing"]
FLAGS += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", f"-I{INCLUDE}"]
# Or else the shared arrays of two kernels with one name would be one array.
FLAGS += ["-fvisibility=hidden"]


class HostCompiler:
    def __init__(self, folder):
        headers = b"".join(path.read_bytes() for path in [SHIM, *sorted(INCLUDE.iterdir())])
        self.folder = Path(folder, f"{hashlib.sha256(headers).hexdigest()[:16]}")
        self.prelude = self.folder / "prelude.h"
        if not self.folder.exists():
            # Several test processes may share the folder.
            draft = Path(folder, f"draft{os.getpid()}")
            draft.mkdir(parents=True)
            (draft / "prelude.h").write_text(f'#include "{SHIM}"\n#include "ufuncs.cuh"\n')
            subprocess.run(["c++", *FLAGS, "-x", "c++-header", draft / "prelude.h"], check=True)
            try:
                draft.rename(self.folder)
            except OSError:
                shutil.rmtree(draft)

    def build(self, source, name):
        library = self.folder / f"{hashlib.sha256(source.encode()).hexdigest()[:24]}.so"
        if not library.exists():
            draft = library.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
            command = [
                "c++",
                *FLAGS,
                "-shared",
                "-include",
                self.prelude,
                "-o",
                draft,
                "-xc++",
                "-",
            ]
            done = subprocess.run(
                command, input=f"{source}\nEXPORT_KERNEL({name})", text=True, capture_output=True
            )
            assert done.returncode == 0, f"{done.stderr[:4000]}\n{source}"
            draft.rename(library)
        return HostKernel(ctypes.CDLL(str(library)))


class HostKernel:
    def __init__(self, library):
        self.library = library
        sizes, kinds = (ctypes.c_int * 1024)(), ctypes.create_string_buffer(1024)
        count = library.describe(sizes, kinds)
        self.sizes, self.kinds = sizes[:count], kinds.value.decode()

    def check(self, arguments):
        """Takes the arguments as CuPy does: an int is 64 bits, and an array has one item."""
        values = [np.array(x, np.int64 if type(x) is int else None) for x in arguments]
        assert [x.nbytes for x in values] == self.sizes
        assert {x.size for x in values} == {1}

    def pointers_in(self, arguments):
        """Those that the kernel only reads through, and those that it may write through."""
        slots = ctypes.cast(arguments, ctypes.POINTER(ctypes.POINTER(ctypes.c_size_t)))
        return [
            [slots[n][0] for n, kind in enumerate(self.kinds) if kind == wanted and slots[n][0]]
            for wanted in "rw"
        ]

    def run(self, blocks, threads, arguments):
        """`arguments` is the address of an array of their addresses, as the driver takes it."""
        assert 0 < blocks < 2**31
        self.library.launch(blocks, threads, ctypes.c_void_p(arguments))
