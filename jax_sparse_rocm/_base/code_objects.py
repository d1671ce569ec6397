"""Which GPUs can run the code that a module was built with."""

import re

from .. import arch

# The processors of each generic target, from LLVM's AMDGPU user guide.
GENERIC_TARGETS = {
    "gfx9-4-generic": r"gfx942|gfx950",
    "gfx10-1-generic": r"gfx101[0-3]",
    "gfx10-3-generic": r"gfx103[0-6]",
    "gfx11-generic": r"gfx110[0-3]|gfx115[0-3]",
    "gfx12-generic": r"gfx120[01]",
}


def can_run(target: str, name: str) -> bool:
    """Whether code for `target`, an item of JSR_AMD_ARCHS or JSR_CUDA_ARCHS, runs on a GPU.

    `name` is that of the GPU's row in the capability table, such as "gfx942" or "sm_90".
    """
    if name.startswith("gfx"):
        target = arch.lookup(target).name
        return bool(re.fullmatch(GENERIC_TARGETS.get(target, re.escape(target)), name))
    found = re.fullmatch(r"(\d+)([af]?)(?:-(real|virtual))?", target)
    if not found:
        return False
    built, suffix, kind, actual = int(found[1]), found[2], found[3], int(name.removeprefix("sm_"))
    if suffix == "a":
        return actual == built
    # Machine code and family-specific PTX keep to their major version.
    is_portable = kind != "real" and not suffix
    return actual >= built and (is_portable or actual // 10 == built // 10)
