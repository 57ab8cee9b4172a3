"""Builds the Cython extensions. Everything else is declared in pyproject.toml."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

SOURCES = Path("mgbcore/_ext")
HEADERS = [str(header) for header in SOURCES.rglob("*.h")]
# Contracting a * b + c into one instruction would change the last bit.
FLAGS = ["-O2", "-g0", "-ffp-contract=off"]
# Cython writes conversions for nested structs that nothing calls.
FLAGS += ["-Wno-unused-function"]
# No floating-point trap is ever enabled, and saying so lets loops with comparisons vectorise.
VECTOR_FLAGS = ["-O3", "-fno-trapping-math"]
# Unlike CFLAGS, these come last and so override ours.
LAST_FLAGS = os.environ.get("MGBCORE_CFLAGS", "").split()
# Cython's output depends on NumPy's version, so a second environment needs a folder of its own.
CYTHON_DIR = os.environ.get("MGBCORE_CYTHON_DIR", "build/cython")


def extension(source: Path) -> Extension:
    """One module. A folder of the same name holds the C files that belong to it."""
    c_files = sorted(source.with_suffix("").glob("*.c"))
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(path) for path in (source, *c_files)],
        include_dirs=[str(SOURCES), np.get_include()],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
        ],
        extra_compile_args=FLAGS + (VECTOR_FLAGS if c_files else []) + LAST_FLAGS,
        depends=HEADERS if c_files else [x for x in HEADERS if Path(x).parent == source.parent],
    )


def extensions() -> list[Extension]:
    """Those with C files take longest, so they start first and no core idles at the end."""
    modules = map(extension, sorted(SOURCES.rglob("*.pyx")))
    return sorted(modules, key=lambda module: -len(module.sources))


class BuildExtensions(build_ext):
    """Adds OpenMP to the one module that starts threads, where the compiler has it."""

    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extensions(self) -> None:
        # On macOS a second copy of libomp, such as PyTorch's, aborts the process.
        wanted = os.environ.get("MGBCORE_OPENMP", "0" if sys.platform == "darwin" else "1") != "0"
        if wanted and self.compiler_has_openmp():
            threads = self.ext_map["mgbcore._ext.cpu.threads"]
            threads.extra_compile_args.append("-fopenmp")
            threads.extra_link_args.append("-fopenmp")
        super().build_extensions()

    def compiler_has_openmp(self) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text(
                "#include <omp.h>\n"
                "int main(void) { return omp_pause_resource_all(omp_pause_soft); }"
            )
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=["-fopenmp"])
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=["-fopenmp"])
            except (CompileError, LinkError):
                self.warn("the compiler has no OpenMP 5: kernels will run on one thread")
                return False
        return True


if __name__ == "__main__":
    setup(
        cmdclass={"build_ext": BuildExtensions},
        ext_modules=cythonize(
            extensions(),
            build_dir=CYTHON_DIR,
            nthreads=os.cpu_count(),
            compiler_directives={
                "language_level": 3,
                "auto_pickle": False,
                "cdivision": True,
                "annotation_typing": False,
            },
        ),
    )
