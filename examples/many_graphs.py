"""Ranks the nodes of many small graphs of different sizes, with one vmap.

Every graph gets the shape of the largest, which costs no entries, and jsr.stack pads the edges.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jax_sparse_rocm as jsr

GRAPHS, MOST_NODES, DAMPING = 500, 40, 0.85


def random_graph(rng, nodes):
    """Entry (i, j) counts the links from j to i. Each node has three."""
    source = np.repeat(np.arange(nodes), 3)
    target = rng.integers(0, nodes, source.size)
    return jsr.COO((np.ones(source.size), target, source), shape=(MOST_NODES, MOST_NODES))


def page_rank(links, nodes):
    start = (jnp.arange(MOST_NODES) < nodes) / nodes
    degree = jnp.maximum(links.sum(0), 1)

    def step(_, rank):
        return jsr.spmm(links, rank / degree, start, alpha=DAMPING, beta=1 - DAMPING)

    return jax.lax.fori_loop(0, 100, step, start)


def main():
    rng = np.random.default_rng(0)
    sizes = rng.integers(5, MOST_NODES + 1, GRAPHS)
    graphs = jsr.stack(random_graph(rng, nodes) for nodes in sizes)
    ranks = jax.jit(jax.vmap(page_rank))(graphs, sizes)
    print(f"{graphs}, with {sizes.min()} to {sizes.max()} nodes")

    start = (np.arange(MOST_NODES) < sizes[:, None]) / sizes[:, None]
    system = np.eye(MOST_NODES) - DAMPING / 3 * np.asarray(graphs.todense())
    exact = np.linalg.solve(system, (1 - DAMPING) * start[..., None])[..., 0]
    print(f"largest difference from a dense solve: {abs(ranks - exact).max():.1e}")


if __name__ == "__main__":
    main()
