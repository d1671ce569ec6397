"""The examples, the benchmark and the code in the manual all run."""

import os
import re
import subprocess
import sys

import jax
import pytest
import scipy.io
import scipy.sparse as sp
from native import ROOT
from support import assert_equal

import jax_sparse_rocm as jsr

pytestmark = pytest.mark.slow
PAGES = ["api", "formats", "libraries", "migrating", "precision"]


def run(*args, **environment):
    command = [sys.executable, *map(str, args)]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
    assert "Exception ignored" not in done.stderr
    return done.stdout


@pytest.fixture
def graph(tmp_path, rng):
    scipy.io.mmwrite(tmp_path / "graph.mtx", sp.random_array((600, 600), density=0.004, rng=rng))
    return tmp_path / "graph.mtx"


def test_the_graph_network_learns(graph):
    for args in ((), (graph,)):
        assert float(run("examples/train_gcn.py", *args).split()[-1]) > 0.85


def test_the_graph_network_learns_the_same_when_it_is_split_by_rows():
    def figures(*args):
        text = run("examples/train_gcn.py", *args, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="3")
        return text, [float(x) for x in re.findall(r"(?:loss|nodes:) ([\d.]+)", text)]

    text, split = figures("--shard")
    assert re.match(r"RowSharded\(float32\[2001, 2001\].* on 3 x cpu", text)
    assert split == pytest.approx(figures()[1], abs=0.002)
    assert split[-1] > 0.85


def test_attention_over_edges_learns():
    *_, spread, accuracy = run("examples/graph_attention.py").splitlines()
    assert float(spread.split()[-1]) > 0.1
    assert float(accuracy.split()[-1]) > 0.9


@pytest.mark.parametrize("name", ["many_graphs", "block_cg"])
def test_an_example_agrees_with_a_dense_solve(name):
    assert float(run(f"examples/{name}.py").split()[-1]) < 1e-5


def test_fine_tuning_restores_what_pruning_lost():
    rows = run("examples/prune_network.py").splitlines()[-3:]
    dense, pruned, tuned = ([float(x) for x in row.split()[-4:]] for row in rows)
    assert pruned[0] < tuned[0] and tuned[0] > dense[0] - 0.01 > 0.95
    assert tuned[1] < 0.6 * dense[1]


def test_a_users_tests_skip_by_architecture():
    for name, summary in (("gfx90a", "gfx90a.*\n1 passed, 1 skipped"), ("gfx942", "\n2 passed in")):
        options = ("-qrs", f"--sparse-arch={name}")
        assert re.search(summary, run("-m", "pytest", "examples/test_by_architecture.py", *options))


def test_a_caught_capacity_error_does_not_return_at_exit():
    code = """
import jax, jax.numpy as jnp, jax_sparse_rocm as jsr
build, x = jax.jit(lambda x: jsr.CSR.fromdense(x, nse=2)), jnp.eye(900)
build(0 * x)
try:
    build(x @ x @ x @ x).data.block_until_ready()  # It is queued behind those products.
except (ValueError, jax.errors.JaxRuntimeError) as error:
    print(error)
"""
    assert "nse=2 is too small" in run("-c", code)


def test_the_manuals_table_of_bytes_is_the_scripts():
    table = run("benchmarks/sharding.py", "--devices", "2", "8").splitlines()
    assert len(table) == 8
    assert set(table) <= set((ROOT / "docs/sharding.md").read_text().splitlines())


def test_the_benchmark_checks_and_reports(graph):
    options = ("--matrices", graph.parent, "--only", "spmm", "sddmm")
    table = run("benchmarks/run.py", *options, JAX_PLATFORMS="cpu")
    assert re.search(r"\| A @ x, float32 \| 2 \| \d", table)
    assert re.search(r"\| SDDMM, float32 \| 2 \| \d", table)


def code_in(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    return "\n".join(blocks)


@pytest.mark.parametrize(
    "page",
    ["README.md", *(f"docs/{name}.md" for name in PAGES)],
)
def test_the_manuals_code(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with jax.numpy_rank_promotion("allow"):
        exec(code_in(page), {})


def test_the_manuals_code_for_sparse_products():
    a, p = sp.eye_array(4) + sp.eye_array(4, k=1), sp.kron(sp.eye_array(2), [[1.0], [2.0]])
    names = {
        "jax": jax,
        "jsr": jsr,
        "A": jsr.CSR.from_scipy_sparse(a),
        "P": jsr.CSR.from_scipy_sparse(p),
    }
    exec(code_in("docs/sparse-sparse.md"), names)
    coarse = names["galerkin"](*(names[x] for x in ("A", "P", "AP", "coarse")))
    assert_equal(coarse.todense(), (p.T @ a @ p).toarray())


def test_the_manuals_code_for_many_devices():
    run("-c", code_in("docs/sharding.md"), JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="8")
