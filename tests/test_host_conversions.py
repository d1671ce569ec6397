"""A concrete matrix converts on the host, and must get what a program would."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from meshes import assert_same

import jax_sparse_rocm as jsr


def untidy(rng, shape, dtype, padded):
    """A COO in no order, with duplicates and stored zeros."""
    row, col = (rng.integers(-padded, size, 60) for size in shape)
    return jsr.COO((rng.integers(0, 3, 60).astype(jnp.dtype(dtype)), row, col), shape=shape)


@pytest.mark.parametrize("source", [jsr.CSR, jsr.CSC, jsr.COO])
@pytest.mark.parametrize(
    ("format", "shape", "blocksize", "dtype", "padded"),
    [
        (jsr.BSR, (12, 16), (2, 4), "float32", False),
        (jsr.BSR, (11, 14), (3, 1), "complex64", True),
        (jsr.BSR, (5, 4), 1, "int32", False),
        (jsr.TransposedBSR, (12, 16), (3, 2), "bfloat16", True),
        (jsr.BlockedELL, (12, 16), 4, "float16", True),
        (jsr.TransposedBlockedELL, (12, 16), 2, "uint32", False),
    ],
)
@pytest.mark.sampled
def test_blocks_and_dense_arrays(rng, source, format, shape, blocksize, dtype, padded):
    def convert(a):
        blocks = a.asformat(format, blocksize=blocksize, nse=400)
        return blocks, blocks.todense(), a.todense()

    a = untidy(rng, shape, dtype, padded).asformat(source)
    assert_same(convert(a), jax.jit(convert)(a))


@pytest.mark.parametrize("source", [jsr.CSR, jsr.CSC])
@pytest.mark.parametrize("padded", [False, True])
def test_a_coo_gets_the_plan_that_it_would_build(rng, source, padded):
    a = untidy(rng, (7, 9), "float32", padded).asformat(source)
    coo = a.asformat(jsr.COO)
    assert_same(coo, jsr.COO(coo.arrays, shape=coo.shape))
    assert_same(coo, jax.jit(lambda values: a.with_data(values).asformat(jsr.COO))(a.data))
    dense = a.todense()
    assert_same(jax.jit(lambda a: a, donate_argnums=0)(coo).todense(), dense)


def test_duplicate_blocks_add():
    a = jsr.BSR((np.ones((3, 2, 2)), [1, 0, 1], [0, 3]), shape=(2, 4))
    assert_same(a.todense(), np.float32([[1, 1, 2, 2]] * 2))


def test_a_block_outside_the_matrix_is_padding():
    (data, _, *rest), structure = jax.tree.flatten(jsr.BSR.fromdense(np.ones((2, 4)), blocksize=2))
    a = structure.unflatten([data, jnp.array([0, 9]), *rest])
    assert_same(a.todense(), np.float32([[1, 1, 0, 0]] * 2))
    assert_same(a.T.todense(), a.todense().T)


@pytest.mark.parametrize("leaves", [([0, 9], [0, 1, 2]), ([0, 1], [0, 99, 0]), ([0, 1], [0, 1, 9])])
def test_bad_leaves_never_reach_scipy(on_cpu, leaves):
    a, structure = jax.tree.flatten(jsr.CSR.fromdense(np.eye(2)))
    a = structure.unflatten([a[0], *map(jnp.array, leaves), *a[3:]])
    for convert in (a.todense, lambda: a.asformat(jsr.BSR, blocksize=2)):
        with pytest.raises(ValueError, match=r"indices|indptr"):
            convert()
