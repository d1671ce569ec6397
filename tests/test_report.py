"""The performance page is made from the benchmark's results, and nothing else."""

import importlib

import pytest
from native import ROOT


@pytest.fixture
def modules(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("results"), importlib.import_module("report")


def test_a_rerun_replaces_only_its_own_rows(modules, tmp_path):
    (results, _), path = modules, tmp_path / "cpu.csv"

    def record(experiment, matrix, time, whole=False):
        row = results.Result("label", matrix, 1, time, experiment=experiment)
        results.replace(path, experiment, None if whole else matrix, [row])

    for case in (("spmm", "a", 1.0), ("spmm", "b", 2.0), ("small", "c", 3.0), ("spmm", "a", 4.0)):
        record(*case)
    record("small", "d", 5.0, whole=True)
    assert [(r.matrix, r.ours) for r in results.read(path)] == [("a", 4), ("b", 2), ("d", 5)]


def test_tables_hold_geometric_means(modules):
    results, report = modules
    rows = [results.Result("x", "a", 32, 2.0, peer, experiment="spmm") for peer in (1.0, 16.0)]
    page = "<!-- summary cpu spmm -->\nstale\n<!-- end -->\n<!-- cases gpu -->\n<!-- end -->"
    page = report.filled(page, {"cpu": rows})
    assert "| x | 2 | 2.00 | 2.00 | 1 | 0.50 (a, N=32) |" in page
    assert "Not measured" in page
    assert "stale" not in page


def test_the_chart(modules, tmp_path):
    pytest.importorskip("matplotlib")
    results, report = modules
    row = results.Result("A @ x, float32", "a", 32, 2.0, 5.0)
    report.draw({"cpu": [row], "gpu": [row]}, tmp_path / "chart.svg")
    assert "2.50x" in (tmp_path / "chart.svg").read_text("utf-8")


def test_the_page_matches_the_results(modules):
    report = modules[1]
    page = (report.DOCS / "performance.md").read_text("utf-8")
    assert report.filled(page, report.machines_in(report.DOCS)) == page
