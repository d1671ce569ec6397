"""How the build selects GPU compilers and architectures, on a mock file system."""

import importlib.util
import sys

import pytest
from native import FFI

from jax_sparse_rocm import arch
from jax_sparse_rocm._base.code_objects import can_run

spec = importlib.util.spec_from_file_location("configure", FFI / "gpu/arch/configure.py")
configure = importlib.util.module_from_spec(spec)
spec.loader.exec_module(configure)


def write_file(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def write_compiler(path, rejected="no such flag"):
    """Like a console script, it cannot start in pip's isolation. It fails on a flag `rejected`."""
    script = f"""#!/bin/sh
[ -n "$PYTHONPATH" ] && echo ModuleNotFoundError >&2 && exit 1
case "$*" in *"{rejected}"*) echo "error: unsupported" >&2; exit 1;; *--dryrun*) exit 0;; esac
for output; do :; done
: >"$output"
"""
    return write_file(path, script)


def add_amd_gpus(root, *versions):
    write_file(root / "dev/kfd")
    for node, version in enumerate((0, *versions)):
        path = root / f"sys/class/kfd/kfd/topology/nodes/{node}/properties"
        write_file(path, f"simd_count 4\ngfx_target_version {version}\n")


@pytest.fixture
def root(tmp_path, monkeypatch):
    for name in ("ROCM_PATH", "CUDA_HOME", "HSA_OVERRIDE_GFX_VERSION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("PYTHONPATH", "isolated")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "venv/bin/python"))
    return tmp_path


def configure_rocm(root, mode="AUTO", **options):
    return configure.configure_module(configure.Rocm([root / "site"], root), mode, **options)


def test_auto_builds_nothing_without_a_driver_or_a_plugin(root):
    write_compiler(root / "bin/amdclang++")
    assert configure_rocm(root) == {"message": ""}


@pytest.mark.parametrize(
    "path", ["site/_rocm_sdk_core/lib/llvm/bin/amdclang++", "venv/bin/amdclang++", "bin/amdclang++"]
)
def test_a_plugin_without_a_device_gets_all_architectures_from_a_pip_compiler(root, path):
    write_file(root / "site/jax_rocm7_plugin/__init__.py")
    compiler = write_compiler(root / path)
    settings = configure_rocm(root)
    assert settings["compiler"] == str(compiler)
    assert settings["architectures"] == list(configure.Rocm.default_architectures)
    assert "-mcode-object-version=6" in settings["flags"]


def test_auto_builds_for_the_visible_gpus_and_on_for_all(root, monkeypatch):
    add_amd_gpus(root, 90010, 90010, 100306)
    write_compiler(root / "bin/amdclang++")
    assert configure_rocm(root)["architectures"] == ["gfx90a", "gfx1036"]
    assert configure_rocm(root, "ON")["architectures"] == list(configure.Rocm.default_architectures)
    assert configure_rocm(root, architectures="gfx942,gfx950")["architectures"] == [
        "gfx942",
        "gfx950",
    ]
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    assert "gfx1030" in configure_rocm(root)["architectures"]


def test_a_compiler_that_fails_the_test_compile_is_passed_over(root):
    add_amd_gpus(root, 90402)
    write_compiler(root / "bin/amdclang++", rejected="gfx")
    assert "unsupported" in configure_rocm(root)["message"]
    assert "compiler" not in configure_rocm(root)
    compiler = write_compiler(root / "bin/clang++-22")
    assert configure_rocm(root)["compiler"] == str(compiler)
    assert "compiler" not in configure_rocm(root, compiler="amdclang++")


def test_an_unsupported_gpu_is_left_out_unless_it_was_requested(root):
    add_amd_gpus(root, 110000, 90012)
    write_compiler(root / "bin/amdclang++", rejected="gfx90c")
    settings = configure_rocm(root)
    assert settings["architectures"] == ["gfx1100"] and "gfx90c" in settings["message"]
    assert "compiler" not in configure_rocm(root, architectures="gfx1100,gfx90c")


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [("9.0 7.5", ["90a-real"]), ("8.9 8.9", ["89-real"]), ("12.0", ["120-real", "90-virtual"])],
)
def test_cuda_builds_for_the_visible_gpus(root, capabilities, expected):
    write_file(root / "dev/nvidiactl")
    write_file(root / "bin/nvidia-smi", f"#!/bin/sh\nprintf '%s\\n' {capabilities}\n")
    write_compiler(root / "site/nvidia/cu13/bin/nvcc", rejected="sm_75")
    settings = configure.configure_module(configure.Cuda([root / "site"], root), "AUTO")
    assert settings["architectures"] == expected


def test_site_packages_are_found_from_inside_an_isolated_build(tmp_path, monkeypatch):
    write_file(tmp_path / "sitecustomize.py", "import sys; sys.path[:] = []")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert any((path / "jaxlib").is_dir() for path in configure.find_site_packages())


def test_the_default_architectures_cover_the_table():
    for name in arch.TABLE.keys() - {"cpu"}:
        vendor = configure.Rocm if name.startswith("gfx") else configure.Cuda
        assert any(can_run(target, name) for target in vendor.default_architectures), name
