"""Trains a small network, prunes its hidden layers to 2:4, and fine-tunes what is left.

It prints the accuracy, the memory and the time of each version, with weights in bfloat16.
The task is built in: to tell which of ten classes a noisy copy of one of 400 points belongs to.
"""

import itertools
import timeit

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jax_sparse_rocm as jsr

WIDTHS, POINTS, BATCH = (64, 512, 512, 10), 400, 256


def samples(rng, count):
    points = np.random.default_rng(0).normal(size=(POINTS, WIDTHS[0]))
    chosen = rng.integers(0, POINTS, count)
    x = points[chosen] + 0.8 * rng.normal(size=(count, WIDTHS[0]))
    return x.astype(np.float32), chosen % WIDTHS[-1]


@jax.jit
def predict(weights, x):
    """The same code serves dense and sparse weights."""
    for w in weights[:-1]:
        x = jax.nn.relu(x @ w)
    return x @ weights[-1]


def train(rng, weights, steps):
    """Trains the dense weights, and the values of the sparse ones."""
    optimizer = optax.adam(optax.cosine_decay_schedule(0.003, steps))

    def with_values(values):
        pairs = zip(weights, values, strict=True)
        return [w.with_data(v) if isinstance(w, jsr.Sparse24) else v for w, v in pairs]

    def loss(values, x, labels):
        logits = predict(with_values(values), x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @jax.jit
    def step(values, state, x, labels):
        updates, state = optimizer.update(jax.grad(loss)(values, x, labels), state)
        return optax.apply_updates(values, updates), state

    values = [w.data if isinstance(w, jsr.Sparse24) else w for w in weights]
    state = optimizer.init(values)
    for _ in range(steps):
        values, state = step(values, state, *samples(rng, BATCH))
    return with_values(values)


def report(name, weights, x, labels):
    weights, x = [w.astype(jnp.bfloat16) for w in weights], jnp.asarray(x, jnp.bfloat16)

    def microseconds(batch):
        times = timeit.repeat(lambda: predict(weights, batch).block_until_ready(), number=1)
        return 1e6 * min(times)

    accuracy = (predict(weights, x).argmax(1) == labels).mean()
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(weights)) / 1024
    few, many = microseconds(x[:8]), microseconds(x[:BATCH])
    print(f"{name:16}{accuracy:10.3f}{size:8.0f}{few:12.0f}{many:14.0f}")


def main():
    rng = np.random.default_rng(1)
    test = samples(rng, 4096)
    shapes = itertools.pairwise(WIDTHS)
    dense = [jnp.asarray(rng.normal(size=(m, n)) / m**0.5) for m, n in shapes]
    dense = train(rng, dense, steps=400)

    # `x @ w` contracts axis 0 of w. The last layer is small, and stays dense.
    pruned = [jsr.Sparse24.fromdense(jsr.prune24(w, axis=0), axis=0) for w in dense[:-1]]
    pruned.append(dense[-1])

    print(f"on {jax.devices()[0].device_kind}")
    print(f"{'':16}{'accuracy':>10}{'KiB':>8}{'µs, 8 rows':>12}{f'µs, {BATCH} rows':>14}")
    report("dense", dense, *test)
    report("2:4", pruned, *test)
    report("2:4, fine-tuned", train(rng, pruned, steps=200), *test)


if __name__ == "__main__":
    main()
