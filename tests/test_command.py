"""`python -m jax_sparse_rocm`."""

import re
import subprocess
import sys

import jax
import native
import pytest

import jax_sparse_rocm as jsr
from jax_sparse_rocm import _check
from jax_sparse_rocm.__main__ import main
from jax_sparse_rocm._base import native as _native
from jax_sparse_rocm._kernels import routes


@pytest.mark.slow
@pytest.mark.backends(_native.cpu.levels()[0], "wave64", "gpu")
def test_the_check_passes(backend, capsys):
    assert main(["check"]) == 0, capsys.readouterr().out
    passed = re.findall(r"^pass  (2:4|[^:]+):", capsys.readouterr().out, re.MULTILINE)
    assert {"CSR", "BSR 16", "Blocked-ELL 32", "2:4", "sparse-sparse"} <= set(passed)


@pytest.mark.backends("wave64")
@pytest.mark.parametrize("name", ["gfx908", "gfx950"])
@pytest.mark.slow
def test_the_units_that_no_back_end_emulates(backend, capsys, name):
    native.emulator().emulate_device(name.encode(), 4)
    match = "BSR 16: A @ x.*16$|F32_X6|TF32_F32,|2:4: A @ x.*bfloat16"
    assert main(["check", "--match", match]) == 0, capsys.readouterr().out


def test_a_skip_gives_the_tables_reason(capsys):
    with jsr.arch.assume("gfx90a") as row:
        assert main(["check", "--match", "F32_X6"]) == 0
        reason = row.why_not("BF16_BF16_F32_X6")
    assert f"float32: {reason}\n0 passed, 0 failed, 1 skipped" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda y: y * (1 + 1e-5), "forward is off by"),
        (lambda y: y.at[3, 0].set(float("nan")), "forward is off by nan"),
        (lambda y: 2 * y - jax.lax.stop_gradient(y), "float32: left grad is off by"),
        (lambda y: y.no_such_thing, "AttributeError"),
    ],
)
def test_a_wrong_product_fails_the_check(monkeypatch, capsys, spoil, complaint):
    monkeypatch.setattr(_check, "spmm", lambda *args, **options: spoil(jsr.spmm(*args, **options)))
    assert main(["check", "--match", "N=3,"]) == 1
    assert re.search(f"FAIL .*{complaint}.*\n0 passed, 1 failed", capsys.readouterr().out)


def test_the_check_fails_without_kernels_or_cases(monkeypatch, capsys):
    assert main(["check", "--match", "no such case"]) == 1
    monkeypatch.setattr(_native, "find_problem", lambda platform, device: "a missing library")
    assert main(["check"]) == 1
    assert "no kernels run on this device: a missing library" in capsys.readouterr().out


@pytest.mark.parametrize("option", [("--device", "99"), ("--match", "(")])
def test_bad_options_are_named(capsys, option):
    with pytest.raises(SystemExit, match="2"):
        main(["check", *option])
    assert f"error: {option[0]} " in capsys.readouterr().err


def test_info():
    command = [sys.executable, "-m", "jax_sparse_rocm", "info"]
    text = subprocess.check_output(command, cwd=native.ROOT, text=True)
    assert f"\njax {jax.__version__}\n" in text
    assert f"cpu kernels: loaded, for {','.join(_native.cpu.levels())}\n" in text
    assert re.search(r"rocm kernels: (loaded|not built|built, but JAX has no such device)", text)
    assert all(f"  {feature}: " in text for feature in jsr.arch.FEATURES)


@pytest.mark.backends("wave64", "gpu")
def test_a_case_fails_if_its_kernel_did_not_run(backend, monkeypatch, capsys):
    arguments = ["check", "--match", "expanded in tiles"]
    assert main(arguments) == 0, capsys.readouterr().out
    monkeypatch.setattr(routes, "choose", lambda *_: routes.Route.GATHER)
    assert main(arguments) == 1
    assert "the kernel 'entry SpMM' did not run" in capsys.readouterr().out
