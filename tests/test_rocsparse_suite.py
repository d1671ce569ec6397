"""What rocSPARSE tests of Blocked-ELL SpMM, with our own bounds: alpha op(A) op(B) + beta C."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, draw, needs_x64, sample, wide

import jax_sparse_rocm as jsr

# The operands' type, and the result's.
TYPES = [(t, t) for t in ("float32", "float64", "complex64", "complex128")]
TYPES += [("int8", "int32"), ("int8", "float32"), ("float16", "float32"), ("bfloat16", "float32")]
OPERATIONS = {"N": lambda x: x, "T": lambda x: x.T, "H": lambda x: x.conj().T}


def blocked_ell(rng, size, dtype):
    """The arrays of 3 x 4 blocks, with padding in any slot, and the dense matrix."""
    cols = np.array([rng.permutation([-1, 0, 1, 2, 3])[:3] for _ in range(3)])
    data, dense = draw(rng, (3, size, 3, size), dtype), np.zeros((3, size, 5, size), complex)
    for (row, slot), col in np.ndenumerate(cols):
        dense[row, :, col] = data[row, :, slot]
    dense = dense[:, :, :4].reshape(3 * size, 4 * size)
    arrays = (data.reshape(3 * size, 3 * size), cols)
    return arrays, dense if "complex" in dtype else dense.real


@pytest.mark.parametrize(
    ("types", "size", "operations"),
    sample(TYPES, [1, 2, 3, 7, 33, 16, 64, 32], [a + b for a in OPERATIONS for b in OPERATIONS]),
    ids=str,
)
@pytest.mark.sampled
def test_spmm(backend, rng, types, size, operations):
    (dtype, result), (op_a, op_b) = types, map(OPERATIONS.get, operations)
    scalars = alpha, beta = (2 - 1j, 0.5j) if "complex" in dtype else (2, -3)
    (data, cols), dense = blocked_ell(rng, size, dtype)
    left = op_a(dense)
    b, c = op_b(draw(rng, (left.shape[1], 13), dtype)), draw(rng, (left.shape[0], 13), result)
    right = op_b(wide(b))
    expected, scale = alpha * left @ right + beta * wide(c), 3 * (abs(left) @ abs(right) + abs(c))

    @jax.jit
    def products(a, b, c, traced):
        ys = []
        for alpha, beta in (scalars, traced):
            spmm = functools.partial(
                jsr.spmm, alpha=alpha, beta=beta, preferred_element_type=result
            )
            # A result by columns is the transpose of the transposed product.
            ys += [spmm(op_a(a), op_b(b), c), spmm(op_b(b).T, op_a(a).T, c.T).T]
        return jnp.stack(ys)

    with needs_x64(dtype):
        runs = []
        for index_type, base in itertools.product(("int32", "int64"), (0, 1)):
            arrays = (data, (cols + base).astype(index_type))
            a = jsr.BlockedELL(arrays, shape=dense.shape, index_base=base)
            runs.append(np.asarray(products(a, b, c, scalars)))
    assert runs[0].dtype == jnp.dtype(result)
    assert len({y.tobytes() for y in runs}) == 1
    for y in runs[0]:
        assert_close(y, expected, scale)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": np.ones((6, 5))}, r"must be \[Mb \* b, W \* b\]"),
        ({"data": np.full((6, 6), "x")}, "a matrix holds numbers"),
        ({"cols": np.zeros((3, 3))}, "block_cols must hold integers"),
        ({"cols": np.full((3, 3), -2)}, r"block_cols\[0, 0\] = -2 is out of range"),
        ({"shape": (-6, 8)}, "shape must be at least 0"),
        ({"shape": (8, 8)}, "Mb = 4"),
        ({"base": 2}, "index_base must be 0 or 1"),
        ({"b": np.ones((7, 2))}, "contracted lengths differ"),
        ({"b": None}, "b must be an array"),
        ({"c": np.ones((5, 2))}, "c has shape"),
        ({"alpha": "2"}, "alpha must be a dense array or a scalar"),
        ({"beta": 1j}, "beta is complex"),
        ({"type": bool}, "preferred_element_type"),
        ({"precision": "fast"}, "precision must be"),
    ],
)
def test_each_invalid_argument(rng, change, message):
    (data, cols), _ = blocked_ell(rng, 2, "float32")
    good = {"data": data, "cols": cols, "shape": (6, 8), "base": 0, "type": None, "precision": None}
    x = good | {"b": np.ones((8, 2)), "c": np.ones((6, 2)), "alpha": 2, "beta": 2} | change
    with pytest.raises((TypeError, ValueError), match=message):
        a = jsr.BlockedELL((x["data"], x["cols"]), shape=x["shape"], index_base=x["base"])
        options = {name: x[name] for name in ("alpha", "beta", "precision")}
        jsr.spmm(a, x["b"], x["c"], preferred_element_type=x["type"], **options)
