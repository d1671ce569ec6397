"""Eager products, which pass a matrix to `jit` as a tuple of its leaves."""

import functools

import jax
import jax.numpy as jnp
import pytest
from meshes import BUILDERS, assert_same, mesh_of, put, two_of_four, whole_numbers

import jax_sparse_rocm as jsr
from jax_sparse_rocm._formats import matrix

EVERY = BUILDERS | {"COO with both walks": jsr.COO.fromdense}


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.sampled
def test_eager_products_equal_dense_ones(backend, rng, name):
    w = two_of_four(rng, 7, 12)
    built = EVERY[name](w)
    for a, dense in ((built, w), (built.T, w.T)):
        x, y = whole_numbers(rng, 3, len(dense)), whole_numbers(rng, dense.shape[1], 3)
        assert_same((a @ y, x @ a), (dense @ y, x @ dense))
        sample = functools.partial(jsr.sddmm, a)
        xs = jnp.stack([x.T, -x.T])
        assert_same(sample(xs, y.T[None]).data, jax.jit(sample)(xs, y.T[None]).data)


@pytest.mark.parametrize("name", EVERY)
def test_values_with_more_batch_axes_than_the_pattern(rng, name):
    w, x = two_of_four(rng, 2, 8, 12), jnp.asarray(whole_numbers(rng, 8, 2))
    built, scales = EVERY[name](w), jnp.arange(3.0)
    a = jax.vmap(lambda a: a.with_data(jnp.stack([s * a.data for s in scales])))(built)
    dense = w[:, None] * scales.reshape(1, 3, 1, 1)
    y = x[None, None]
    assert_same((a.T @ x, x.T @ a), (dense.mT @ y, y.mT @ dense))


@pytest.mark.parametrize("name", EVERY)
def test_a_matrix_of_zeros(name):
    a = EVERY[name](jnp.zeros((7, 12)))
    assert_same((a @ jnp.ones(12), jnp.ones(7) @ a), (jnp.zeros(7), jnp.zeros(12)))


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("spec", [("x", None), (None, "x")])
def test_a_split_dense_operand(rng, on_cpu, name, spec):
    w, x = two_of_four(rng, 8, 12), whole_numbers(rng, 8, 4)
    assert_same(EVERY[name](w).T @ put(x, mesh_of("Auto", x=2), *spec), w.T @ x)


def test_neither_an_eager_product_nor_its_gradient_sorts(rng, on_cpu):
    a, x = jsr.CSR.fromdense(two_of_four(rng, 8, 8)), whole_numbers(rng, 8, 3)
    gradient = jax.jit(jax.grad(lambda x: (a @ x).sum())).lower(x)
    for lowered in (gradient, matrix._matmul.lower(*a.T._split(), x)):
        assert "group_v" not in lowered.compile().as_text()
