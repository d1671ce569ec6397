"""Times jax_sparse_rocm beside the fastest peers on this machine's default device."""

import argparse
import dataclasses
import importlib
import os
import re
import sys
from pathlib import Path

# torch needs a share of the GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import experiments
import formats
import jax
import matrix_units
import overheads
import report
import results
import sparse_sparse
import suite
from tqdm import tqdm

PER_MATRIX = experiments.PER_MATRIX | sparse_sparse.PER_MATRIX
STANDALONE = experiments.STANDALONE | formats.EXPERIMENTS | overheads.EXPERIMENTS
GPU_ONLY = matrix_units.EXPERIMENTS


def measure(platform, patterns, chosen):
    """Yields an experiment's name, its matrix or None, and its results."""
    per_matrix = [name for name in chosen if name in PER_MATRIX]
    standalone = [name for name in chosen if name not in PER_MATRIX]
    with tqdm(total=len(patterns) * len(per_matrix) + len(standalone), mininterval=2) as bar:
        for matrix, make in patterns.items() if per_matrix else ():
            subject = experiments.Subject(platform, matrix, make())
            for name in per_matrix:
                bar.set_description(f"{matrix}: {name}", refresh=False)
                yield name, matrix, list(PER_MATRIX[name](subject))
                bar.update()
        for name in standalone:
            bar.set_description(name, refresh=False)
            yield name, None, list((STANDALONE | GPU_ONLY)[name](platform))
            bar.update()


def main():
    on_gpu = jax.default_backend() == "gpu"
    names = [*PER_MATRIX, *STANDALONE, *(GPU_ONLY if on_gpu else ())]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--matrices", metavar="FOLDER", help="real patterns: .npz, .mtx, .mtx.gz")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--match", default="", help="a regular expression for the matrices' names")
    parser.add_argument("--csv", metavar="FILE", type=Path, help="replace this run's rows there")
    args = parser.parse_args()

    platform = importlib.import_module("gpu" if on_gpu else "cpu")
    try:
        patterns = {
            k: v
            for k, v in suite.patterns(args.matrices, on_gpu).items()
            if re.search(args.match, k)
        }
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    machine, everything = f"{platform.NAME}; jax {jax.__version__}", []
    for name, matrix, rows in measure(platform, patterns, args.only):
        rows = [dataclasses.replace(r, experiment=name, machine=machine) for r in rows]
        everything += rows
        if args.csv:
            results.replace(args.csv, name, matrix, rows)
    print(f"{machine}. Above 1, we are faster.\n\n{report.summary(everything)}")


if __name__ == "__main__":
    main()
