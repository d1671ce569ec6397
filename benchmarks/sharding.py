"""Prints the bytes that each device holds and receives in `S @ x`, for a matrix split by rows.

They are read from programs compiled for simulated CPU devices, so nothing is timed.
"""

import argparse

import jax
import numpy as np
from collectives import collectives
from suite import rmat, stencil

import jax_sparse_rocm as jsr

COLUMNS = 64


def by_degree(m):
    """The worst order for splitting by rows: the hubs come first."""
    order = np.argsort(-np.diff(m.indptr), kind="stable")
    return m[order][:, order]


def line(name, m, devices):
    mesh = jax.sharding.Mesh(jax.devices()[:devices], ("rows",))
    s = jsr.shard_rows(m, mesh, "rows")
    x = jax.ShapeDtypeStruct(
        (m.shape[1], COLUMNS), np.float32, sharding=jax.NamedSharding(mesh, jax.P("rows"))
    )
    compiled = jax.jit(lambda s, x: s @ x, keep_unused=True).lower(s, x).compile()
    own = x.size * x.dtype.itemsize // devices
    moved = collectives(compiled)
    memory = compiled.memory_analysis()
    sizes = (
        memory.argument_size_in_bytes - own,
        own,
        memory.temp_size_in_bytes,
        sum(each.received(devices) for each in moved),
        own * (devices - 1),
    )
    kinds = ", ".join(sorted({each.kind for each in moved}))
    return name, devices, *(f"{size / 2**20:.2f}" for size in sizes), kinds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, nargs="+", default=[2, 8, 64])
    counts = parser.parse_args().devices
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", max(counts))

    graph = rmat(17, 16)
    matrices = {"stencil": stencil(64), "power law": graph, "hubs first": by_degree(graph)}
    header = ("matrix", "devices", "`S`", "`x`", "temporaries", "received", "a gather", "by")
    lines = [line(name, m, devices) for name, m in matrices.items() for devices in counts]
    for cells in (header, ["---"] * len(header), *lines):
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
