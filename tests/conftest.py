"""Runs the one suite on every back end of this machine.

`backend` covers the reference, the CPU's best SIMD level, both emulated wave sizes and the GPU.
`kernels` adds the other SIMD levels, for tests of the kernels' own arithmetic, and `units`
the other AMD matrix units. Only QUICK_BACKENDS, and those that --backends names, are not `slow`.
"""

import collections
import contextlib
import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import native
import numpy as np
import pytest

import jax_sparse_rocm as jsr
from jax_sparse_rocm.__main__ import _get_platform
from jax_sparse_rocm._base import native as _native

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_numpy_rank_promotion", "raise")

LEVELS = _native.cpu.levels()
BACKENDS = ["reference", LEVELS[0], "wave64", "wave32", "gpu"]
WAVES = {"wave64": "gfx942", "wave32": "gfx1201"}
UNITS = ["gfx90a", "gfx1030", "gfx1100"]
QUICK_BACKENDS = [LEVELS[0], "wave64", "gpu"]


def pytest_addoption(parser):
    parser.addoption(
        "--backends", help=f"a comma-separated part of {BACKENDS + LEVELS[1:] + UNITS}"
    )


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        names = BACKENDS + (LEVELS[1:] if "kernels" in metafunc.fixturenames else [])
        names += UNITS * ("units" in metafunc.fixturenames)
        if marker := metafunc.definition.get_closest_marker("backends"):
            names = marker.args
        if chosen := metafunc.config.getoption("backends"):
            names = [name for name in names if name in chosen.split(",")]
        quick = chosen.split(",") if chosen else QUICK_BACKENDS
        cases = [pytest.param(x, marks=[] if x in quick else pytest.mark.slow) for x in names]
        metafunc.parametrize("backend", cases, indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks all but the first and the last case of a `sampled` test as slow, on each back end."""
    groups = collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled") and not item.get_closest_marker("grid"):
            groups[item.path, item.originalname, item.callspec.params.get("backend")].append(item)
    for cases in groups.values():
        for item in cases[1:-1]:
            item.add_marker(pytest.mark.slow)
    # The longest test starts first, so that the other workers are busy beside it.
    items.sort(key=lambda item: item.path.name != "test_sanitizer.py")


@contextlib.contextmanager
def running_on(name):
    if name == "gpu":
        if jax.default_backend() != "gpu":
            pytest.skip("this machine has no GPU")
        yield
        return
    choice = "reference" if name == "reference" else None
    if name in WAVES or name in UNITS:
        # Under --sparse-arch=gfx90a, that is the GPU with waves of 64.
        name = "gfx90a" if name == "wave64" and jsr.arch.current().name == "gfx90a" else name
        native.emulator().emulate_device(WAVES.get(name, name).encode(), 4)
        choice = _native.Kernels("emulated_", True, reset_launch_log=native.reset_emulator_log)
    elif name in LEVELS and native.SANITIZE:
        native.sanitized_cpu().use_level(name.encode())
        choice = _native.Kernels("sanitized_", for_gpu=False)
    elif name in LEVELS:
        _native.cpu.use_level(name)
    with jax.default_device(jax.devices("cpu")[0]), _native.override(choice):
        yield


@pytest.fixture
def backend(request):
    with running_on(request.param):
        yield request.param
    _native.cpu.use_level(LEVELS[0])


@pytest.fixture
def kernels(backend):
    return backend


@pytest.fixture
def units(backend):
    return backend


@pytest.fixture
def rng(request):
    """Seeded by the test's name, and the same on every back end."""
    return np.random.default_rng(list(request.node.originalname.encode()))


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def on_cpu():
    """For tests of the simulated devices, which are CPUs whatever the default device is."""
    with running_on(LEVELS[0]):
        yield


@pytest.fixture
def launched_kernels(backend):
    """A function that gives the names of the kernels that have run in this test."""
    kernels = _native.kernels(_get_platform(jax.devices()[0]) if backend == "gpu" else "cpu")
    reset_log = (kernels and kernels.reset_launch_log) or (lambda is_enabled: "")
    reset_log(True)
    yield lambda: reset_log(True).splitlines()
    reset_log(False)
