"""Formats, operations and transformations, crossed. Each gives what an eager call does.

The oracle for the eager call is the same operation on the dense array.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from meshes import BUILDERS, assert_same, mesh_of, put, two_of_four, whole_numbers

import jax_sparse_rocm as jsr

pytestmark = pytest.mark.usefixtures("on_cpu")
ORDER = 8


def rebuild(a, w):
    options = {"blocksize": a.blocksize} if hasattr(a, "blocksize") else {}
    nse = None if isinstance(a, jsr.Sparse24) else ORDER**2
    return type(a).fromdense(w, nse=nse, **options)


def mask_like(a):
    return a.with_data(jnp.ones_like(a.data)).todense()


def count_coordinates(a):
    row, col = a.coords
    stored = (row < ORDER).reshape(*a.shape[:-2], -1)
    return jnp.where(stored, (row * col).reshape(stored.shape), 0).sum(-1)


# Of the matrix `a` and of its dense form `w`, with an oracle of `w` and the pattern's mask.
OPERATIONS = {
    "A @ x": (lambda a, w: a @ w, lambda w, mask: w @ w),
    "x @ A.T": (lambda a, w: w @ a.T, lambda w, mask: w @ w.mT),
    "epilogue": (
        lambda a, w: jsr.spmm(a, w, w, alpha=2, activation="relu"),
        lambda w, mask: np.maximum(2 * w @ w + w, 0),
    ),
    "sddmm": (lambda a, w: jsr.sddmm(a, w, w).todense(), lambda w, mask: w @ w * mask),
    "sparse sddmm": (lambda a, w: jsr.sddmm(a, a, a).todense(), lambda w, mask: w @ w * mask),
    "spgemm": (
        lambda a, w: jsr.spgemm(a, a, a, alpha=2, nse=ORDER**2).todense(),
        lambda w, mask: 2 * w @ w + w,
    ),
    "A - A.T": (lambda a, w: (a - a.T).todense(), lambda w, mask: w - w.mT),
    "scale": (
        lambda a, w: (a * (w.max() * 0 + 2)).todense(),
        lambda w, mask: 2 * w,
    ),
    "sum": (lambda a, w: a.sum(-2), lambda w, mask: w.sum(-2)),
    "fromdense": (lambda a, w: rebuild(a, w).todense(), lambda w, mask: w),
    "constructor": (
        lambda a, w: type(a)(a.arrays, shape=a.shape[-2:]) @ w,
        lambda w, mask: w @ w,
    ),
    "to CSC": (lambda a, w: a.asformat(jsr.CSC, nse=ORDER**2) @ w, lambda w, mask: w @ w),
    "to BlockedELL": (
        lambda a, w: a.asformat(jsr.BlockedELL, blocksize=2, nse=ORDER**2).todense(),
        lambda w, mask: w,
    ),
    "to Sparse24": (lambda a, w: a.asformat(jsr.Sparse24).todense(), lambda w, mask: w),
    "BCOO": (lambda a, w: jsr.CSR.from_bcoo(a.to_bcoo()).todense(), lambda w, mask: w),
    "stack": (lambda a, w: jsr.stack([a, -a, a]).sum(0), lambda w, mask: w),
    "coords": (
        lambda a, w: count_coordinates(a),
        lambda w, mask: (np.outer(range(ORDER), range(ORDER)) * mask).sum((-2, -1)),
    ),
    "prune24": (lambda a, w: jsr.prune24(w), lambda w, mask: w),
}


def run_sharded(kind, wrap=lambda f: f, rows=None, has_context=False):
    def run(function, a, w):
        mesh = mesh_of(kind, x=2)
        args = put(a, mesh, *[] if rows else ["x"]), put(w, mesh, *[None, "x"] if rows else ["x"])
        with jax.set_mesh(mesh if has_context else jax.sharding.get_mesh()):
            return wrap(function)(*args)

    return run


def map_shards(function):
    return jax.jit(jax.shard_map(function, in_specs=jax.P("x"), out_specs=jax.P("x")))


def run_forward_pass(function, a, w):
    return jax.jit(lambda a, w: jax.vjp(lambda v: function(a.with_data(v), w), a.data)[0])(a, w)


TRANSFORMATIONS = {
    "jit": lambda function, a, w: jax.jit(function)(a, w),
    "closure": lambda function, a, w: jax.jit(lambda v, w: function(a.with_data(v), w))(a.data, w),
    "vmap": lambda function, a, w: jax.jit(jax.vmap(function))(a, w),
    "scan": lambda function, a, w: jax.lax.map(lambda x: function(*x), (a, w)),
    "vjp": run_forward_pass,
    "automatic": run_sharded("Auto", jax.jit),
    "explicit": run_sharded("Explicit", jax.jit),
    "explicit, eager": run_sharded("Explicit"),
    "explicit, set_mesh": run_sharded("Explicit", jax.jit, has_context=True),
    "explicit, vmap": run_sharded("Explicit", lambda f: jax.jit(jax.vmap(f)), has_context=True),
    "explicit rows": run_sharded("Explicit", jax.jit, rows=True),
    "shard_map": run_sharded("Explicit", map_shards, has_context=True),
}


def generate_cases():
    """Every operation under every transformation, with formats and dtypes in rotation.

    The quick run has a tenth of those, and `-m grid` the other formats.
    """
    pairs = itertools.product(enumerate(OPERATIONS), enumerate(TRANSFORMATIONS))
    for ((i, operation), (j, transformation)), (k, name) in itertools.product(
        pairs, enumerate(BUILDERS)
    ):
        marks = pytest.mark.slow if (i + 5 * j) % 10 else ()
        marks = pytest.mark.grid if (i + j) % len(BUILDERS) != k else marks
        dtype = ("float32", "int8", "bfloat16", "int32", "float32")[(i + 2 * j + k) % 5]
        yield pytest.param(operation, transformation, name, dtype, marks=marks)


@pytest.mark.parametrize(("operation", "transformation", "name", "dtype"), list(generate_cases()))
def test_a_transformed_operation_equals_the_eager_one(rng, operation, transformation, name, dtype):
    w = np.clip(two_of_four(rng, 2, ORDER, ORDER), -2, 2)
    (function, oracle), a = OPERATIONS[operation], BUILDERS[name](w.astype(dtype))
    expected = function(a, jnp.asarray(w, dtype))
    with jax.numpy_rank_promotion("allow"):
        np.testing.assert_array_equal(np.float32(expected), oracle(w, np.float32(mask_like(a))))
    assert_same(TRANSFORMATIONS[transformation](function, a, jnp.asarray(w, dtype)), expected)


@pytest.mark.sampled
@pytest.mark.parametrize("name", BUILDERS)
def test_a_concrete_matrix_inside_shard_map_under_set_mesh(rng, name):
    w, x = two_of_four(rng, ORDER, ORDER), whole_numbers(rng, 2, ORDER, 3)
    a, mesh = BUILDERS[name](w), mesh_of("Explicit", x=2)

    def function(x):
        return (a + a) @ x + a.asformat(jsr.CSC) @ x + BUILDERS[name](w) @ x

    with jax.set_mesh(mesh):
        assert_same(map_shards(function)(put(x, mesh, "x")), 4 * w[None] @ x)


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@pytest.mark.slow
def test_gradients_through_sharded_sparse_operations(rng, kind):
    mesh, a = mesh_of(kind, x=2), jsr.CSR.fromdense(two_of_four(rng, 2, ORDER, ORDER))

    def compute_loss(v, a, scale):
        b = a.with_data(v) * scale
        return jsr.spgemm(b + b, b, nse=ORDER**2).todense().sum()

    gradient = jax.jit(jax.grad(compute_loss, (0, 2)))
    assert_same(gradient(*put((a.data, a), mesh, "x"), 2.0), gradient(a.data, a, 2.0))


@pytest.mark.parametrize("has_context", [False, True])
@pytest.mark.parametrize("spec", [("x",), (None, "x"), (None, None, "x")])
def test_an_eager_2_4_matrix_of_an_explicitly_sharded_array(rng, spec, has_context):
    mesh, w = mesh_of("Explicit", x=2), two_of_four(rng, 2, ORDER, ORDER)
    with jax.set_mesh(mesh if has_context else jax.sharding.get_mesh()):
        sharded = put(w, mesh, *spec)
        assert_same(jsr.Sparse24.fromdense(sharded).todense(), w)
        assert jsr.is_24(sharded)
        assert_same(jsr.prune24(sharded), w)
