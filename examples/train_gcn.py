"""Trains a two-layer graph convolutional network under jit and grad.

With no argument it learns the communities of a small built-in graph. Given a square matrix file
(.mtx, .mtx.gz or .npz), it takes that as the graph and learns labels that it plants on it.
With --shard, the graph and the nodes' features are split by rows over all devices; to simulate
eight, set JAX_NUM_CPU_DEVICES=8.
"""

import argparse
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

import jax_sparse_rocm as jsr

CLASSES, FEATURES, HIDDEN = 4, 16, 32


def normalised(edges):
    """D^-1/2 (A + I) D^-1/2 of the undirected graph with these edges."""
    edges = edges.astype(bool)
    adjacency = (edges + edges.T + sp.eye_array(edges.shape[0], dtype=bool)).astype(np.float32)
    a = jsr.CSR.from_scipy_sparse(adjacency)
    row, col = a.coords
    scale = jax.lax.rsqrt(a.sum(1))
    return a.with_data(scale[row] * scale[col])


def communities(rng, nodes=2000, degree=8):
    """Four in five edges stay inside a community, and each node has a faint hint of its own."""
    labels = np.arange(nodes) % CLASSES
    source = np.repeat(np.arange(nodes), degree)
    target = rng.integers(0, nodes, source.size)
    target = np.where(
        rng.random(source.size) < 0.8, target - labels[target] + labels[source], target
    )
    features = rng.normal(size=(nodes, FEATURES)) + 0.7 * np.eye(CLASSES, FEATURES)[labels]
    edges = sp.coo_array((np.ones(source.size), (source, target)), shape=(nodes, nodes))
    return normalised(edges), features, labels


def planted(rng, path):
    """Random features, and labels that depend on each node's neighbours within two steps."""
    edges = jsr.load(path).to_scipy_sparse()
    if edges.shape[0] != edges.shape[1]:
        raise ValueError(
            f"{path} is {edges.shape[0]} x {edges.shape[1]}; a graph's matrix is square"
        )
    edges.data = np.ones(edges.nnz)
    a, features = normalised(edges), rng.normal(size=(edges.shape[0], FEATURES))
    return a, features, (a @ (a @ features[:, :CLASSES])).argmax(1)


def split_by_rows(a, *arrays):
    """The graph and arrays with a row for each node, padded to the same number on every device."""
    mesh = jax.make_mesh((jax.device_count(),), ("nodes",), (jax.sharding.AxisType.Auto,))
    a = jsr.shard_rows(a, mesh, "nodes", pad=True)
    padded = [np.pad(x, [(0, a.shape[0] - len(x))] + [(0, 0)] * (x.ndim - 1)) for x in arrays]
    return a, *jax.device_put(padded, jax.NamedSharding(mesh, jax.P("nodes")))


def predict(params, a, x):
    hidden = jsr.spmm(a, x @ params["w1"], bias=params["b1"], activation="relu")
    return a @ (hidden @ params["w2"])


@jax.jit
def train_step(params, velocity, a, x, labels, known):
    def loss(params):
        log_odds = jax.nn.log_softmax(predict(params, a, x))
        return -jnp.take_along_axis(log_odds, labels[:, None], 1)[:, 0].mean(where=known)

    value, gradient = jax.value_and_grad(loss)(params)
    velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, gradient)
    return jax.tree.map(lambda p, v: p - 0.3 * v, params, velocity), velocity, value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrix", nargs="?", help="a matrix file to use as the graph")
    parser.add_argument("--shard", action="store_true", help="split the graph over all devices")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    try:
        a, x, labels = planted(rng, options.matrix) if options.matrix else communities(rng)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    known = rng.permutation(len(x)) < (len(x) + 1) // 2
    nodes = (x, labels, known, ~known)
    a, x, labels, known, unknown = (
        split_by_rows(a, *nodes) if options.shard else (a, *jax.device_put(nodes))
    )
    print(f"{a} on {len(x.devices())} x {jax.devices()[0].device_kind}")

    params = {
        "w1": jnp.asarray(rng.normal(size=(FEATURES, HIDDEN)) / FEATURES**0.5),
        "b1": jnp.zeros(HIDDEN),
        "w2": jnp.asarray(rng.normal(size=(HIDDEN, CLASSES)) / HIDDEN**0.5),
    }
    velocity, start = jax.tree.map(jnp.zeros_like, params), time.perf_counter()
    for step in range(201):
        params, velocity, loss = train_step(params, velocity, a, x, labels, known)
        if options.shard:  # Simulated devices can deadlock when many steps are queued.
            jax.block_until_ready(params)
        if step % 50 == 0:
            print(f"step {step:3}  loss {loss:.3f}  {time.perf_counter() - start:.2f} s")
    right = predict(params, a, x).argmax(1) == labels
    print(f"accuracy on the other half of the nodes: {right.mean(where=unknown):.3f}")


if __name__ == "__main__":
    main()
