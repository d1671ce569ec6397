"""What each GPU architecture can do: one table, behind errors, test skips and the manual.

A *feature* is a `lax.DotAlgorithmPreset`, its name, or a name in `FEATURES`.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax
from jax import lax

__all__ = [
    "FEATURES",
    "TABLE",
    "Arch",
    "Gap",
    "assume",
    "current",
    "hipsparse_dtypes",
    "lookup",
    "of",
]

Feature = lax.DotAlgorithmPreset | str

FEATURES = {
    "matrix_unit": "16-bit and int8 matrix instructions",
    "f32_matrix": "a float32 matrix instruction",
    "f64_matrix": "a float64 matrix instruction",
    "tf32_matrix": "a TF32 matrix instruction",
    "fp8_matrix": "8-bit float matrix instructions",
    "sparse_matrix": "a 2:4 sparse matrix instruction",
    "f16_subnormals": "a matrix unit that is known to keep 16-bit subnormals",
    "bf16_multipass": "the BF16_BF16_F32_X3, X6 and X9 algorithms",
}

# The presets that an architecture can lack. Any other is met, if need be in full precision.
_PRESET_FEATURES = {f"BF16_BF16_F32_X{passes}": "bf16_multipass" for passes in (3, 6, 9)}


@dataclasses.dataclass(frozen=True)
class Gap:
    """Why a feature is missing, and where that is written."""

    reason: str
    source: str


@dataclasses.dataclass(frozen=True)
class Arch:
    """One row of the table."""

    name: str
    product: str
    wave_size: int | None  # None on the CPU, and where it is unknown
    matrix_unit: str | None
    gaps: Mapping[str, Gap] = dataclasses.field(hash=False, repr=False)

    def supports(self, feature: Feature) -> bool:
        return self.why_not(feature) is None

    def why_not(self, feature: Feature) -> str | None:
        """A sentence on why this architecture lacks `feature`, or None if it has it."""
        label = feature.name if isinstance(feature, lax.DotAlgorithmPreset) else feature
        if label not in FEATURES and label not in lax.DotAlgorithmPreset.__members__:
            raise ValueError(
                f"unknown feature {feature!r}; name a lax.DotAlgorithmPreset or one of "
                + ", ".join(FEATURES)
            )
        gap = self.gaps.get(_PRESET_FEATURES.get(label, label))
        if gap is None:
            return None
        return f"{self.name} ({self.product}) lacks {label}: {gap.reason} ({gap.source})"


def _lacks(*features: str, reason: str, source: str) -> dict[str, Gap]:
    return dict.fromkeys(features, Gap(reason, source))


def _no_amd_instruction(*features: str) -> dict[str, Gap]:
    return _lacks(*features, reason="it has no such instruction", source="LLVM's AMDGPU subtargets")


def _no_nvidia_instruction(*features: str) -> dict[str, Gap]:
    return _lacks(*features, reason="it has no such instruction", source="the PTX ISA")


_UNCONFIRMED_SUBNORMALS = _lacks(
    "f16_subnormals", reason="that it keeps them is unconfirmed", source="not run on hardware"
)
_MI200 = _lacks(
    "f16_subnormals",
    reason="its matrix unit flushes them to zero",
    source="MIOpen's page on MI200 MFMA",
) | _lacks(
    "bf16_multipass",
    reason="hipBLASLt has no multi-pass BF16 algorithm there, so XLA has none either",
    source="openxla/xla#40369",
)
_NO_MATRIX_UNIT = _lacks(
    *FEATURES, reason="it has no matrix unit", source="LLVM's AMDGPU subtargets"
)
_NOT_RDNA = ("f32_matrix", "f64_matrix", "tf32_matrix")

# The names that share a row, then the row. A name never matches by prefix: gfx1250 is no gfx120x.
_ROWS: list[tuple[tuple[str, ...], str, int | None, str | None, dict[str, Gap]]] = [
    (
        ("gfx908",),
        "MI100",
        64,
        "MFMA",
        _no_amd_instruction("f64_matrix", "tf32_matrix", "fp8_matrix", "sparse_matrix")
        | _UNCONFIRMED_SUBNORMALS,
    ),
    (
        ("gfx90a",),
        "MI200",
        64,
        "MFMA",
        _no_amd_instruction("tf32_matrix", "fp8_matrix", "sparse_matrix") | _MI200,
    ),
    (("gfx942",), "MI300", 64, "MFMA", _UNCONFIRMED_SUBNORMALS),
    (
        ("gfx950",),
        "MI350",
        64,
        "MFMA",
        _no_amd_instruction("tf32_matrix") | _UNCONFIRMED_SUBNORMALS,
    ),
    (
        ("gfx1250",),
        "MI450",
        32,
        "WMMA",
        _no_amd_instruction("f64_matrix", "tf32_matrix") | _UNCONFIRMED_SUBNORMALS,
    ),
    (("gfx1010", "gfx1011", "gfx1012"), "RDNA 1", 32, None, _NO_MATRIX_UNIT),
    (tuple(f"gfx103{digit}" for digit in range(7)), "RDNA 2", 32, None, _NO_MATRIX_UNIT),
    (
        ("gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"),
        "RDNA 3",
        32,
        "WMMA",
        _no_amd_instruction(*_NOT_RDNA, "fp8_matrix", "sparse_matrix") | _UNCONFIRMED_SUBNORMALS,
    ),
    (
        ("gfx1200", "gfx1201"),
        "RDNA 4",
        32,
        "WMMA",
        _no_amd_instruction(*_NOT_RDNA) | _UNCONFIRMED_SUBNORMALS,
    ),
    (
        ("sm_80", "sm_86", "sm_87"),
        "Ampere",
        32,
        "mma",
        _no_nvidia_instruction("f32_matrix", "fp8_matrix"),
    ),
    (("sm_89",), "Ada", 32, "mma", _no_nvidia_instruction("f32_matrix")),
    (("sm_90",), "Hopper", 32, "mma", _no_nvidia_instruction("f32_matrix")),
    (
        ("sm_100", "sm_103", "sm_110", "sm_120", "sm_121"),
        "Blackwell",
        32,
        "mma",
        _no_nvidia_instruction("f32_matrix"),
    ),
    # Its kernels multiply in float32, which meets every multi-pass algorithm.
    (
        ("cpu",),
        "CPU",
        None,
        None,
        _lacks(
            *FEATURES.keys() - {"bf16_multipass"},
            reason="the CPU kernels use no matrix unit",
            source="jax_sparse_rocm",
        ),
    ),
]

TABLE = {name: Arch(name, *row) for names, *row in _ROWS for name in names}  # type: ignore[arg-type]

_UNKNOWN = _lacks(
    *FEATURES,
    reason="the table does not know it, so nothing is assumed",
    source="jax_sparse_rocm.arch",
)

_assumed = jax.make_user_context(None)


def lookup(name: str) -> Arch:
    """The row for a name such as "gfx90a:sramecc+:xnack-", "sm_90" or "cpu".

    An unknown name gets a cautious row, with no feature.
    """
    if not isinstance(name, str):
        raise TypeError(f"an architecture's name is a string such as 'gfx942', not {name!r}")
    name = name.partition(":")[0].strip().lower()
    return TABLE.get(name) or Arch(name, "unknown", None, None, _UNKNOWN)


def of(device: Any) -> Arch:
    """The row for a JAX device."""
    if device.platform != "gpu":
        return lookup(device.platform)
    # ROCm reports "gfx942" here, and CUDA "9.0".
    capability = str(device.compute_capability)
    return lookup(
        capability if capability.startswith("gfx") else f"sm_{capability.replace('.', '')}"
    )


def _device_arch() -> Arch:
    device = jax.default_device.value
    if device is None or isinstance(device, str):
        device = jax.local_devices(backend=device)[0]
    return of(device)


def current() -> Arch:
    """The default device's row or, inside `assume`, the assumed one less what the device lacks.

    A CPU restricts nothing: it computes any algorithm in full precision, so it can be any row.
    """
    real = _device_arch()
    if _assumed.value is None:
        return real
    assumed = lookup(_assumed.value)
    if real.name == "cpu":
        return assumed
    missing = {
        feature: Gap(f"the real device is {real.name}, and {gap.reason}", gap.source)
        for feature, gap in real.gaps.items()
    }
    return dataclasses.replace(assumed, gaps=missing | dict(assumed.gaps))


@contextlib.contextmanager
def assume(name: str) -> Iterator[Arch]:
    """Decides as that architecture would, also in functions that were jitted before."""
    with _assumed(lookup(name).name):
        yield current()


_HIPSPARSE_SINCE = {
    "float32": (0,),
    "float64": (0,),
    "complex64": (0,),
    "complex128": (6, 0),
    "float16": (7, 0),
    "bfloat16": (7, 1),
}


def hipsparse_dtypes(rocm_version: str | tuple[int, ...]) -> frozenset[str]:
    """The floating types of hipSPARSE's products at a ROCm version, such as "7.0.2".

    Our kernels have no such gates; comparisons with hipSPARSE do.
    """
    parts = (
        rocm_version.partition("-")[0].split(".") if isinstance(rocm_version, str) else rocm_version
    )
    try:
        version = (*map(int, parts), 0)
    except ValueError:
        raise ValueError(f"a ROCm version looks like '7.0.2', not {rocm_version!r}") from None
    return frozenset(dtype for dtype, since in _HIPSPARSE_SINCE.items() if version >= since)
