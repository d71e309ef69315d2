"""Builds the C++ core. Everything else about the package is in pyproject.toml."""

import copy
import os
import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Contraction is off so that every instruction set rounds alike.
FLAGS = ["-std=c++17", "-O3", "-ffp-contract=off", "-fvisibility=hidden", "-Wall", "-Wextra", "-Wno-psabi"]
# Only these files may use more than the baseline; they are called after a check of the CPU.
X86_FLAGS = {
    "kernels_avx2.cpp": ["-mavx2"],
    "kernels_avx512.cpp": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"],
}
# Without this, GCC keeps loops that round or select scalar. It changes no result.
VECTORISING_FLAGS = {"block_kernels.cpp": ["-fno-trapping-math"]}
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
# Debug information for a profiler or a sanitizer goes here, for the compiler and the linker.
EXTRA_FLAGS = os.environ.get("FASTDL_BUILD_FLAGS", "-g0").split()
# What NVRTC compiles at run time, in this order. The core carries the text, so that the two cannot fall out of step.
GPU_SOURCES = [
    *(f"render/{name}.h" for name in ("plan", "lanes", "colour", "sampling", "levels")),
    "gpu/tasks.h",
    "gpu/entries.h",
]


def embed_gpu_sources(folder):
    text = "".join(f'#line 1 "{name}"\n{Path("csrc", name).read_text()}' for name in GPU_SOURCES)
    path = Path(folder, "gpu_source.cpp")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'extern const char fastdl_gpu_source[] = R"source({text.replace("#pragma once", "")})source";\n')
    return str(path)


class BuildCore(build_ext):
    """Compiles files in parallel, each with its own instruction set."""

    def build_extension(self, ext):
        compile_files = self.compiler.compile

        def compile_each(sources, *, extra_postargs, **options):
            def compile_one(source):
                flags = extra_postargs + (X86_FLAGS | VECTORISING_FLAGS).get(Path(source).name, [])
                return compile_files([source], extra_postargs=flags, **options)[0]

            with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
                return list(pool.map(compile_one, sources))

        self.compiler.compile = compile_each
        ext = copy.copy(ext)
        ext.sources = [*ext.sources, embed_gpu_sources(self.build_temp)]
        super().build_extension(ext)


core = Extension(
    "fastdl._core",
    sources=sorted(str(p) for p in Path("csrc").rglob("*.cpp") if IS_X86 or p.name not in X86_FLAGS),
    depends=sorted(str(p) for p in Path("csrc").rglob("*.h")),
    include_dirs=["csrc", pybind11.get_include()],
    libraries=["dl"],
    extra_compile_args=FLAGS + EXTRA_FLAGS,
    extra_link_args=EXTRA_FLAGS,
    language="c++",
)

setup(ext_modules=[core], cmdclass={"build_ext": BuildCore})
