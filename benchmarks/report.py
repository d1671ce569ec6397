"""Turns docs/results/*.csv into the tables of docs/performance.md, and into its chart.

A table lies between `<!-- KIND MACHINE EXPERIMENT... -->` and `<!-- end -->`. KIND is a key of
TABLES, and MACHINE the name of a CSV file.
"""

import argparse
import math
import re
import statistics
from pathlib import Path

import results

DOCS = Path(__file__).parents[1] / "docs"
CHARTED = (
    *("A @ x, float32", "A @ x, bfloat16", "A @ x, float32, N=1", "A.T @ x, float32"),
    *("x @ A, float32", "SDDMM, float32", "forward and gradients"),
)


def _ratios(rows, peer="peer"):
    return [getattr(r, peer) / r.ours for r in rows if not math.isnan(getattr(r, peer))]


def _mean(rows, peer="peer"):
    ratios = _ratios(rows, peer)
    return f"{statistics.geometric_mean(ratios):.2f}" if ratios else "-"


def _grouped(rows, field):
    groups = {}
    for row in rows:
        groups.setdefault(getattr(row, field), []).append(row)
    return groups


def _markdown(heads, lines):
    """A table, without the columns that have nothing to say."""
    columns = [c for c in zip(heads, *lines, strict=True) if set(c[1:]) != {"-"}]
    heads, *lines = zip(*columns, strict=True)
    lines = [heads, ["---"] * len(heads), *lines]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def summary(rows):
    """A line for each label: geometric means of the peer's time over ours, and the losses."""
    widths, lines = (32, 128, 512, 1024), []
    for label, own in _grouped(rows, "label").items():
        raced = [r for r in own if not math.isnan(r.peer)]
        worst = min(raced, key=lambda r: r.peer / r.ours, default=None)
        case = worst and worst.matrix + f", N={worst.n}" * (worst.n > 0)
        lines.append(
            [
                *(label, len(own), _mean(own)),
                *(_mean([r for r in own if r.n == n]) for n in widths),
                sum(r.peer < r.ours for r in raced),
                f"{_mean([worst])} ({case})" if worst else "-",
                _mean(own, "dense"),
            ]
        )
    heads = ["", "cases", "all", *(f"N={n}" for n in widths), "losses", "worst", "over dense"]
    return _markdown(heads, lines) if lines else "Not measured."


def _cell(rows):
    """The ratio. Memory is shown as a share, and our time where there is no peer."""
    if rows and rows[0].label.endswith("(bytes)"):
        return f"{1 / statistics.geometric_mean(_ratios(rows)):.0%}"
    if _ratios(rows) or not rows:
        return _mean(rows)
    return f"{statistics.geometric_mean(r.ours for r in rows) / 1e3:.3g} ms"


def cases(rows):
    """A line for each label, and a column for each matrix."""
    matrices = list(_grouped(rows, "matrix"))
    lines = [
        [label, *(_cell([r for r in own if r.matrix == name]) for name in matrices)]
        for label, own in _grouped(rows, "label").items()
    ]
    return _markdown(["", *matrices], lines)


def losses(rows):
    """The ten worst cases in which a peer is faster."""
    lost = sorted((r for r in rows if r.peer < r.ours), key=lambda r: r.peer / r.ours)[:10]
    lines = [
        [r.label, r.matrix, r.n, f"{r.ours:,.1f}", f"{r.peer:,.1f}", r.peer_name, _mean([r])]
        for r in lost
    ]
    heads = ["", "matrix", "N", "ours, µs", "peer, µs", "peer", "ratio"]
    return _markdown(heads, lines) if lines else "No case is lost."


def plans(rows):
    """For each matrix, what building it costs beside one product."""
    lines = []
    for name, own in _grouped(rows, "matrix").items():
        cases = {(r.label, r.n): r for r in own}
        build, product = cases.get(("construction (wall)", 0)), cases.get(("A @ x, float32", 128))
        if build and product:
            times = (f"{r.ours:,.0f}" for r in (build, product))
            lines.append([name, *times, _mean([product]), f"{build.ours / product.ours:.1f}"])
    heads = ["", "construction, µs", "A @ x at N=128, µs", "over the peer", "products per build"]
    return _markdown(heads, lines) if lines else "Not measured."


def pruned_weights(rows):
    """The DLMC patterns beside a dense matmul, in bfloat16 at N=512."""
    lines = [
        [r.matrix, f"{r.ours:.1f}", f"{r.dense:.1f}", _mean([r], "dense")]
        for r in rows
        if (r.label, r.n) == ("A @ x, bfloat16", 512) and r.matrix.startswith("dlmc")
    ]
    return _markdown(["", "ours, µs", "dense, µs", "ratio"], lines) if lines else "Not measured."


def machine(rows):
    return "Measured on: " + ", and ".join(_grouped(rows, "machine")) + "."


TABLES = {f.__name__: f for f in (summary, cases, losses, plans, pruned_weights, machine)}


def filled(page, machines):
    """The page with each table made anew. A marker that names no experiment takes all."""

    def table(match):
        kind, name, *chosen = match[1].split()
        rows = [r for r in machines.get(name, ()) if not chosen or r.experiment in chosen]
        text = TABLES[kind](rows) if rows else "Not measured."
        return f"<!-- {match[1]} -->\n\n{text}\n\n<!-- end -->"

    return re.sub(r"<!-- ([\w -]+) -->\n.*?<!-- end -->", table, page, flags=re.DOTALL)


def draw(machines, path):
    """Each case as a dot, and each geometric mean as a bar from 1."""
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1.5 + 4 * len(machines), 3.4), layout="constrained")
    panels = figure.subplots(1, len(machines), sharey=True, squeeze=False)[0]
    for panel, rows in zip(panels, machines.values(), strict=True):
        for y, label in enumerate(CHARTED):
            if ratios := _ratios([r for r in rows if r.label == label]):
                mean = statistics.geometric_mean(ratios)
                panel.barh(y, mean - 1, 0.6, left=1, color="#9ecae1")
                panel.plot(ratios, [y] * len(ratios), ".", color="#08519c", alpha=0.5, ms=4)
                where = panel.get_yaxis_transform()
                panel.text(1.01, y, f"{mean:.2f}x", transform=where, va="center")
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.set_xlabel("the best peer's time over ours")
        panel.set_title(rows[0].machine.split(";")[0], fontsize=10)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(CHARTED)), CHARTED)
    panels[0].invert_yaxis()
    # The same results then give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def machines_in(docs):
    return {path.stem: results.read(path) for path in sorted(docs.glob("results/*.csv"))}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("docs", nargs="?", type=Path, default=DOCS)
    docs = parser.parse_args().docs
    machines = machines_in(docs)
    page = docs / "performance.md"
    page.write_text(filled(page.read_text("utf-8"), machines), "utf-8")
    charted = {k: rows for k, rows in machines.items() if any(r.label in CHARTED for r in rows)}
    if charted:
        draw(charted, docs / "performance.svg")


if __name__ == "__main__":
    main()
