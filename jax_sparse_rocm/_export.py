"""What `jax.export` needs to write a program with our kernels."""

import jax

from ._base import native
from ._kernels.ffi import TARGET_VERSION


def export_checks() -> list[jax.export.DisabledSafetyCheck]:
    """The `disabled_checks` with which `jax.export.export` accepts this package's kernels.

    The program runs in a process that has imported this package, in a release whose kernels have
    the same version. Any other refuses it.
    """
    # A GPU's module may be absent here. It has targets that the CPU's lacks.
    only_gpu = ["entries_densify", "entries_pair", "entry_tiles_spmm"]
    names = [*native.cpu.targets(), *(f"{name}_{TARGET_VERSION}" for name in only_gpu)]
    return [jax.export.DisabledSafetyCheck.custom_call(f"jsr_{name}") for name in names]
