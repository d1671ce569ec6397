"""Trains a graph network with attention over its edges, in Flax NNX and Optax.

Each head scores the edges with sddmm, adds a learned weight for each edge, and averages its
neighbours' messages by the softmax of that. The heads run under vmap, on one shared pattern.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from train_gcn import CLASSES, FEATURES, communities

import jax_sparse_rocm as jsr

HEADS, WIDTH = 4, 8


def attend(graph, edge_weights, q, k, v):
    """One head. q, k and v have a row for each node, and every node has an edge."""
    row, _ = graph.coords
    scores = jsr.sddmm(graph, q, k.T).data / WIDTH**0.5 + edge_weights
    largest = jax.ops.segment_max(jax.lax.stop_gradient(scores), row, len(q))
    attention = graph.with_data(jnp.exp(scores - largest[row]))
    return attention @ v / attention.sum(1)[:, None]


class Network(nnx.Module):
    def __init__(self, graph, rngs):
        self.graph = nnx.Variable(graph)  # State that is saved, but not trained.
        self.edge_weights = nnx.Param(jnp.zeros(graph.nse))
        self.qkv = nnx.LinearGeneral(FEATURES, (3, HEADS, WIDTH), rngs=rngs)
        self.out = nnx.Linear(HEADS * WIDTH, CLASSES, rngs=rngs)

    def __call__(self, x):
        graph, (q, k, v) = self.graph.get_value(), jnp.unstack(self.qkv(x), axis=1)
        heads = jax.vmap(attend, in_axes=(None, None, 1, 1, 1), out_axes=1)
        hidden = heads(graph, self.edge_weights[...], q, k, v).reshape(len(x), -1)
        return graph @ self.out(nnx.relu(hidden))


@nnx.jit
def train_step(model, optimizer, x, labels, known):
    def loss(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(x), labels).mean(where=known)

    value, gradient = nnx.value_and_grad(loss)(model)
    optimizer.update(model, gradient)
    return value


def main():
    graph, x, labels = communities(np.random.default_rng(0))
    x, known = jnp.asarray(x), np.arange(len(x)) < len(x) // 2
    model = Network(graph, nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(0.01), wrt=nnx.Param)
    for step in range(61):
        loss = train_step(model, optimizer, x, labels, known)
        if step % 20 == 0:
            print(f"step {step:2}  loss {loss:.3f}")
    print(f"spread of the learned edge weights: {model.edge_weights[...].std():.3f}")
    right = nnx.jit(Network.__call__)(model, x).argmax(1) == labels
    print(f"accuracy on the other half of the nodes: {right.mean(where=~known):.3f}")


if __name__ == "__main__":
    main()
