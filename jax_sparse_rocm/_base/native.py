"""Loads the native modules and registers their handlers with XLA."""

import contextlib
import ctypes
import functools
import importlib
import os
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import jax

from .. import arch
from . import PACKAGE
from .code_objects import can_run

# The platforms with kernels, and XLA's names for them.
PLATFORMS = {"cpu": "cpu", "cuda": "CUDA", "rocm": "ROCM"}
# It is in the CPU module, and serves every platform; see ffi/cpu/raise.cc.
RAISE_TARGET = "jsr_raise_v1"


class Kernels(NamedTuple):
    """A set of FFI targets, and the device that they will run on."""

    prefix: str
    for_gpu: bool
    # An H100's, which the cost models were fitted on, for a GPU that this machine lacks.
    compute_units: int = 132
    # LaunchLog::reset in C++. It is absent for a GPU that this machine lacks.
    reset_launch_log: Callable[[bool], str] | None = None


# Inside `with override(kernels):` programs are lowered to those kernels on every platform, or to
# the reference for "reference". JAX's caches take it into account.
override = jax.make_user_context(None)

loaded_platforms: set[str] = set()


def devices(platform: str) -> list[Any]:
    try:
        return jax.local_devices(backend=platform)
    except RuntimeError:
        return []


@functools.cache
def load(platform: str) -> ModuleType:
    """The native module of a platform, with its handlers registered. It starts no back end."""
    if platform == "rocm":
        # The module's HIP symbols must bind to the runtime that JAX's plugin has already loaded.
        ctypes.CDLL("libamdhip64.so.7", mode=os.RTLD_NOLOAD | os.RTLD_GLOBAL)
    module = importlib.import_module(f"{PACKAGE}._{platform}")
    for name, handler in module.targets().items():
        jax.ffi.register_ffi_target(f"jsr_{name}", handler, platform=PLATFORMS[platform])
    loaded_platforms.add(platform)
    return module


def has_code(platform: str, device: Any) -> bool:
    """Whether the loaded module runs on `device`. HIP may crash on a launch that has no code."""
    if platform == "cpu":
        return True
    name = arch.of(device).name
    return any(can_run(target, name) for target in load(platform).architectures.split(","))


def has_mixed_devices(platform: str) -> bool:
    return len({has_code(platform, device) for device in devices(platform)}) > 1


def find_problem(platform: str, device: Any) -> str | None:
    """Loads a platform's module, or says why it cannot run on `device` and what to do."""
    try:
        module = load(platform)
    except (ImportError, OSError) as error:
        return f"the module did not load ({error}); reinstall with JSR_{platform.upper()}=ON set"
    if has_code(platform, device):
        return None
    row, variable = arch.of(device), "JSR_AMD_ARCHS" if platform == "rocm" else "JSR_CUDA_ARCHS"
    problem = f"the module was built for {module.architectures}, and the device is {row.name}"
    if row.name not in arch.TABLE:
        return f"{problem}, which the capability table does not list"
    target = "90a-real" if row.name == "sm_90" else row.name.removeprefix("sm_")
    return f"{problem}; reinstall with {variable}={module.architectures},{target}"


@functools.cache
def _warn_once(platform: str, problem: str) -> None:
    message = f"jax_sparse_rocm uses its slow reference code on a {platform} device: {problem}."
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _get_target_device(platform: str) -> Any:
    """The default device if it is of this platform, or else the platform's first, or None."""
    present, default = devices(platform), jax.default_device.value
    return default if default in present else next(iter(present), None)


def kernels(platform: str) -> Kernels | None:
    """The kernels to lower to, or None for the reference."""
    if override.value is not None:
        return None if override.value == "reference" else override.value
    if platform == "cpu":
        return Kernels("jsr_", False, reset_launch_log=cpu.reset_launch_log)
    if (device := _get_target_device(platform)) is None:
        return Kernels("jsr_", True)  # The program is being lowered for another machine.
    if problem := find_problem(platform, device):
        _warn_once(platform, problem)
        return None
    module = load(platform)
    compute_units, _ = module.get_device(device.local_hardware_id)
    return Kernels("jsr_", True, compute_units, module.reset_launch_log)


try:
    cpu = load("cpu")
except ImportError as error:
    raise ImportError(
        f"jax_sparse_rocm is not built ({error}). Run `pip install -e .` in its checkout."
    ) from error

# A deserialized program is never lowered by us, so its kernels must be registered beforehand.
# `import jax` has loaded the runtime of an installed GPU plugin. Where a module is needed and
# missing, the first lowering tries again and says why.
for _platform in ("cuda", "rocm"):
    jax.ffi.register_ffi_target(RAISE_TARGET, cpu.targets()["raise_v1"], PLATFORMS[_platform])
    with contextlib.suppress(ImportError, OSError):
        load(_platform)
