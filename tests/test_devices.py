"""Which GPUs get kernels, and what the HIP runtime is asked about them."""

import subprocess
import sys
import types
import warnings

import jax
import native
import numpy as np
import pytest
from support import A, B, Y, assert_equal, kernel_calls

import jax_sparse_rocm as jsr
from jax_sparse_rocm._base import native as _native
from jax_sparse_rocm._base.code_objects import can_run


@pytest.mark.parametrize(
    ("target", "accepted", "rejected"),
    [
        ("gfx942:xnack-", ["gfx942"], ["gfx950"]),
        ("gfx10-3-generic", ["gfx1030", "gfx1036"], ["gfx1010", "gfx1100"]),
        ("gfx11-generic", ["gfx1100", "gfx1151"], ["gfx1170"]),
        ("gfx12-generic", ["gfx1201"], ["gfx1250"]),
        ("80-real", ["sm_80", "sm_89"], ["sm_70", "sm_75", "sm_90"]),
        ("90a-real", ["sm_90"], ["sm_100"]),
        ("100f", ["sm_100", "sm_103"], ["sm_120"]),
        ("90-virtual", ["sm_90", "sm_121"], ["sm_89"]),
    ],
)
def test_which_devices_run_a_target(target, accepted, rejected):
    assert [name for name in accepted + rejected if can_run(target, name)] == accepted


def lower_product(platform, rows):
    traced = jax.jit(lambda a, b: a @ b).trace(jsr.CSR.fromdense(np.ones((rows, 4))), B)
    return kernel_calls(traced.lower(lowering_platforms=(platform,)).as_text())


def raise_import_error(platform):
    raise ImportError("no module")


@pytest.mark.parametrize(
    ("platform", "capability", "built", "message"),
    [
        ("rocm", "gfx942", None, "JSR_ROCM=ON"),
        ("rocm", "gfx1036", "gfx942", "JSR_AMD_ARCHS=gfx942,gfx1036"),
        ("cuda", "7.5", "80-real,90-virtual", "is sm_75"),
    ],
)
def test_a_gpu_without_code_warns_once_and_uses_the_reference(
    monkeypatch, platform, capability, built, message
):
    gpu = types.SimpleNamespace(platform="gpu", compute_capability=capability)
    module = types.SimpleNamespace(architectures=built)
    monkeypatch.setattr(_native, "_get_target_device", lambda platform: gpu)
    monkeypatch.setattr(_native, "load", (lambda platform: module) if built else raise_import_error)
    monkeypatch.setattr(_native, "has_mixed_devices", lambda platform: False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert lower_product(platform, 5) == lower_product(platform, 6) == []
    assert [message in str(each.message) for each in caught] == [True]


def test_compute_units_come_from_the_device(monkeypatch):
    gpu = types.SimpleNamespace(platform="gpu", compute_capability="gfx942", local_hardware_id=3)
    module = types.SimpleNamespace(
        architectures="gfx942", get_device={3: (228, 6)}.get, reset_launch_log=None
    )
    monkeypatch.setattr(_native, "_get_target_device", lambda platform: gpu)
    monkeypatch.setattr(_native, "load", lambda platform: module)
    assert _native.kernels("rocm").compute_units == 228


def run_python(code):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, cwd=native.TESTS, text=True).strip()


@pytest.mark.slow
def test_a_device_without_code_does_not_slow_another():
    """Simulated CPU devices stand for the GPUs, and the first one has no code."""
    code = """
import jax
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
from support import A, B, Y, jsr, kernel_calls
from jax_sparse_rocm._base import native
kernels = native.kernels
native.has_code = lambda platform, device: device.id == 1
native.kernels = lambda name: kernels(name) if native._get_target_device(name).id == 1 else None
product = jax.jit(lambda a, b: a @ b)
for device in jax.devices():
    args = jax.device_put((jsr.CSR.fromdense(A), B), device)
    print(kernel_calls(product.lower(*args).as_text()), (product(*args) == Y).all())
"""
    assert run_python(code) == "[] True\n['spmm'] True"


@pytest.mark.slow
def test_the_package_works_without_jaxs_private_names():
    code = """
import warnings
import jax
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
import builtins
import_module = builtins.__import__
def reject_private(name, globals=None, *args, **options):
    if name.startswith("jax._src") and (globals or {}).get("__name__", "").startswith("jax_sparse"):
        raise ImportError(name)
    return import_module(name, globals, *args, **options)
builtins.__import__ = reject_private
from support import A, B, Y, jsr
from meshes import mesh_of, put
with warnings.catch_warnings(record=True) as caught:
    print((jsr.CSR.fromdense(A) @ B == Y).all(), len(caught))
    print((jsr.CSR.fromdense(A) @ put(B, mesh_of("Auto", x=2), None, "x") == Y).all(), len(caught))
"""
    assert run_python(code) == "True 0\nTrue 1"


def test_hip_device_properties(tmp_path):
    source = native.TESTS / "hip_device.cc"
    command = [native.COMPILER, *native.FLAGS, source]
    program = native.cached("-hip-device", command, native.headers_of(source))
    # The wave size, the compute units and the dies of each device, and the repeated queries.
    expected = ["64 228 6", "64 110 1", "32 96 1", "32 256 1", "0"]
    assert subprocess.check_output(program, text=True).splitlines() == expected


def test_every_device_of_this_machine_multiplies():
    for device in jax.local_devices()[:2]:
        a, b = jax.device_put((jsr.CSR.fromdense(A), B), device)
        assert_equal(a @ b, Y)
