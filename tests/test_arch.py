"""The capability table, its page in the manual, and the pytest plugin."""

import os
import re
import shutil
import subprocess
import sys

import jax
import pytest
from jax import lax
from native import ROOT

from jax_sparse_rocm import arch


def test_lookup():
    assert arch.lookup("gfx90a:sramecc+:xnack-") is arch.TABLE["gfx90a"]
    assert [arch.lookup(name).wave_size for name in ("gfx942", "gfx1201", "sm_90")] == [64, 32, 32]
    for name in ("gfx1170", "gfx9", "sm_900"):
        assert not any(map(arch.lookup(name).supports, arch.FEATURES))
        assert arch.lookup(name).supports(lax.DotAlgorithmPreset.F32_F32_F32)
    with pytest.raises(ValueError, match="unknown feature 'mfma'"):
        arch.lookup("cpu").supports("mfma")


def test_blackwell_has_the_multipass_algorithms():
    for name in ("sm_100", "sm_103", "sm_120", "sm_121"):
        assert arch.lookup(name).supports(lax.DotAlgorithmPreset.BF16_BF16_F32_X6)


def test_the_current_row_is_the_default_devices():
    with jax.default_device(jax.devices("cpu")[0]):
        assert arch._device_arch() is arch.TABLE["cpu"]
    if jax.default_backend() == "gpu":
        assert re.fullmatch(r"gfx\w+|sm_\d+", arch._device_arch().name)


def test_assume_only_restricts(monkeypatch):
    monkeypatch.setattr(arch, "_device_arch", lambda: arch.lookup("gfx90a"))
    with arch.assume("gfx942") as assumed:
        assert assumed.name == "gfx942"
        assert "the real device is gfx90a" in assumed.why_not("bf16_multipass")
        with arch.assume("gfx1030"):
            assert not arch.current().supports("matrix_unit")
        assert arch.current().supports("matrix_unit")


def test_hipsparse_dtypes():
    new = [
        arch.hipsparse_dtypes(v) - arch.hipsparse_dtypes("5.7.1")
        for v in ("6", (7, 0), "7.10.0-42")
    ]
    assert new == [{"complex128"}, {"complex128", "float16"}, {"complex128", "float16", "bfloat16"}]
    with pytest.raises(ValueError, match="looks like"):
        arch.hipsparse_dtypes("latest")


@pytest.mark.parametrize("name", [name for name in arch.TABLE if name.startswith("gfx")])
def test_the_table_agrees_with_llvm(name):
    if not shutil.which("clang-22"):
        pytest.skip("clang-22 is not installed")
    command = (
        f"clang-22 -x cl -nogpulib -target amdgcn-amd-amdhsa -mcpu={name} -S -emit-llvm -o - -"
    )
    module = subprocess.check_output(command.split(), input="kernel void k() {}", text=True)
    llvm, row = set(re.findall(r"\+([\w-]+)", module)), arch.lookup(name)
    assert f"wavefrontsize{row.wave_size}" in llvm
    implied_by = {
        "matrix_unit": {"mai-insts", "gfx11-insts"},
        "f32_matrix": {"mai-insts", "gfx1250-insts"},
        "f64_matrix": {"gfx90a-insts"},
        "tf32_matrix": {"xf32-insts"},
        "fp8_matrix": {"fp8-insts", "gfx12-insts"},
        "sparse_matrix": {"gfx940-insts", "gfx12-insts"},
    }
    assert {f: row.supports(f) for f in implied_by} == {
        f: bool(v & llvm) for f, v in implied_by.items()
    }


def manual_table():
    products = {}
    for row in arch.TABLE.values():
        products.setdefault(row.product, []).append(row)
    lines = [["", "names", "wave", *(f"`{feature}`" for feature in arch.FEATURES)]]
    lines.append(["---"] * len(lines[0]))
    for product, rows in products.items():
        marks = ("yes" if rows[0].supports(feature) else "" for feature in arch.FEATURES)
        lines.append(
            [product, ", ".join(r.name for r in rows), str(rows[0].wave_size or ""), *marks]
        )
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def test_the_manual_shows_the_table():
    assert manual_table() in (ROOT / "docs/precision.md").read_text(), manual_table()


def run_suite(folder, source, *options):
    (folder / "test_user.py").write_text(source)
    paths = [ROOT / "jax_sparse_rocm/plugin", *sys.path]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "JAX_PLATFORMS": "cpu",
    }
    command = [sys.executable, "-m", "pytest", "-p", "pytest_jax_sparse_rocm", "-qrs", *options]
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True
    ).stdout


def test_the_plugin_skips_with_the_tables_reason(tmp_path):
    source = "import pytest\n@pytest.mark.requires_arch('BF16_BF16_F32_X6')\ndef test(): pass"
    assert re.search(
        "lacks BF16_BF16_F32_X6.*\n1 skipped", run_suite(tmp_path, source, "--sparse-arch=gfx90a")
    )
    assert "1 passed" in run_suite(tmp_path, source, "--sparse-arch=gfx942")


def test_the_plugin_leaves_jax_alone_unless_it_is_used(tmp_path):
    assert "1 passed" in run_suite(
        tmp_path, "import sys\ndef test(): assert 'jax' not in sys.modules"
    )
