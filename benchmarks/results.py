"""The CSV file of one machine's results."""

import csv
import dataclasses
import math


@dataclasses.dataclass
class Result:
    """Times are in microseconds, unless the label names another unit."""

    label: str
    matrix: str
    n: int
    ours: float
    peer: float = math.nan
    peer_name: str = ""
    wall: float = math.nan
    dense: float = math.nan
    # The runner fills these in.
    experiment: str = ""
    machine: str = ""


_FIELDS = dataclasses.fields(Result)


def read(path):
    if not path.exists():
        return []
    with path.open(newline="") as file:
        return [
            Result(**{f.name: f.type(row[f.name]) for f in _FIELDS}) for row in csv.DictReader(file)
        ]


def write(path, results):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(field.name for field in _FIELDS)
        for row in map(dataclasses.astuple, results):
            table.writerow(f"{x:.2f}" if isinstance(x, float) else x for x in row)


def replace(path, experiment, matrix, fresh):
    """Puts `fresh` in place of an experiment's rows for one matrix, or of all for None."""
    rows = read(path)
    stale = [r.experiment == experiment and matrix in (None, r.matrix) for r in rows]
    first = stale.index(True) if any(stale) else len(rows)
    kept = [r for r, is_stale in zip(rows, stale, strict=True) if not is_stale]
    write(path, [*kept[:first], *fresh, *kept[first:]])
