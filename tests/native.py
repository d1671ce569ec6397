"""Builds the tests' native libraries with the C++ compiler alone, and registers their targets."""

import ctypes
import fcntl
import functools
import hashlib
import os
import platform
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax

ROOT = Path(__file__).parents[1]
FFI, TESTS = ROOT / "ffi", ROOT / "tests"
COMPILER = os.environ.get("CXX", "c++")
# Set in the process that test_sanitizer.py starts.
SANITIZE = "JSR_TEST_SANITIZE" in os.environ

FLAGS = ["-std=c++17", "-O1", "-fPIC", "-fwrapv", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE"]
FLAGS += [f"-I{FFI}", f"-I{TESTS}", "-isystem", jax.ffi.include_dir()]
# Optimising instrumented kernels takes far longer than the tests that run them.
SANITIZER_FLAGS = ["-fsanitize=address", "-DJSR_SANITIZE", "-g1", "-O0"]


class Target(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("handler", ctypes.c_void_p))


def headers_of(source):
    """The source and the project's files that it includes, under any conditions."""
    found, pending = set(), [source]
    while pending:
        if (path := pending.pop()) not in found and path.exists():
            found.add(path)
            names = re.findall(r'#include "(.*)"', path.read_text())
            names += ["emulator/arch.h"] * ("JSR_ARCH_HEADER" in path.read_text())
            pending += [folder / name for name in names for folder in (FFI, TESTS)]
    return sorted(found)


def cached(suffix, command, inputs):
    """The output of a compiler command. It is kept under build/ until an input changes."""
    digest = hashlib.sha256(repr((command, jax.__version__)).encode())
    for path in inputs:
        digest.update(path.read_bytes())
    output = ROOT / "build" / "tests" / f"{digest.hexdigest()[:16]}{suffix}"
    output.parent.mkdir(parents=True, exist_ok=True)
    with open(output.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not output.exists():
            subprocess.run([*command, "-o", output.with_suffix(".new")], check=True)
            output.with_suffix(".new").rename(output)
    return output


def build(name, sources, sanitize=SANITIZE):
    """A shared library of (path, flags) pairs."""
    compiler = [COMPILER, *FLAGS, *SANITIZER_FLAGS * sanitize]

    def compile_one(source, flags):
        return cached(".o", [*compiler, *flags, "-xc++", "-c", source], headers_of(source))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_one, *zip(*sources, strict=True)))
    return cached(f"-{name}.so", [*compiler, "-shared", *objects], [])


def register(path, prefix):
    library = ctypes.CDLL(str(path))
    library.test_target.restype = Target
    library.test_target.argtypes = [ctypes.c_size_t]
    library.reset_launch_log.restype = ctypes.c_char_p
    index = 0
    while (target := library.test_target(index)).name:
        capsule = jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(target.handler))
        jax.ffi.register_ffi_target(prefix + target.name.decode(), capsule, platform="cpu")
        index += 1
    return library


SHARED = [(path, []) for path in (*sorted(FFI.glob("common/*.cc")), TESTS / "targets.cc")]


def build_emulator(sanitize=SANITIZE):
    sources = [*sorted(FFI.glob("gpu/*.hip")), *sorted(TESTS.glob("emulator/*.cc"))]
    arch = ['-DJSR_ARCH_HEADER="emulator/arch.h"']
    return build("emulator", [(source, arch) for source in sources] + SHARED, sanitize)


@functools.cache
def emulator():
    """The unchanged GPU kernels and launch code, as CPU targets named `emulated_...`."""
    return register(build_emulator(), "emulated_")


def reset_emulator_log(is_enabled):
    return emulator().reset_launch_log(is_enabled).decode()


def build_cpu(sanitize):
    """The CPU back end once more, for the sanitizer. ffi/cpu/build.cmake has the same levels."""
    avx2 = ["-mavx2", "-mfma", "-mf16c"]
    levels = {"baseline": []}
    if platform.machine() == "x86_64":
        levels |= {
            "avx2": avx2,
            "avx512": [*avx2, *(f"-mavx512{x}" for x in ("f", "bw", "dq", "vl"))],
        }
    kernels = sorted(FFI.glob("cpu/*kernels.cc"))
    others = sorted({*FFI.glob("cpu/*.cc")} - {*kernels, FFI / "cpu/module.cc"})
    sources = [(path, [f"-DJSR_LEVEL={k}", *v]) for k, v in levels.items() for path in kernels]
    sources += [(path, []) for path in others]
    return build("cpu", [*sources, (TESTS / "cpu_levels.cc", []), *SHARED], sanitize)


@functools.cache
def sanitized_cpu():
    return register(build_cpu(sanitize=True), "sanitized_")
