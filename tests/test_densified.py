"""A GPU multiplies fairly full matrices as dense ones, which must not show in the result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import FORMATS, TUNED, assert_equal, assert_product, assert_sampled, draw, from_triples
from test_garbage import garbage

import jax_sparse_rocm as jsr
from jax_sparse_rocm._kernels import routes
from jax_sparse_rocm._kernels.routes import Route

pytestmark = pytest.mark.backends("wave64", "wave32", "gpu")


KERNELS = {Route.TILES: "entry_tiles", Route.DENSE: "densify"}


@pytest.fixture(params=KERNELS, ids=KERNELS.get)
def always(request):
    """Takes a route as if every product repaid it, and gives the name of its kernel."""
    with routes.forced_route(request.param):
        yield KERNELS[request.param]


def half_full(rng, format, dtype, shape=(40, 72), duplicates=0):
    row, col = np.nonzero(rng.random(shape) < 0.6)
    order = rng.permutation(np.r_[: row.size, rng.integers(0, row.size, duplicates)])
    a = from_triples(format, draw(rng, order.size, dtype), row[order], col[order], shape)
    a = a.asformat(format, nse=a.nse + 5)
    return a.with_data(jnp.where(a.coords[0] == shape[0], np.nan, a.data))


@pytest.mark.parametrize("name", ["sm_90", "gfx942"])
def test_only_large_and_fairly_full_products_are_expanded(name):
    def kernel(cols, density, n):
        shape, nse = (2048, cols), int(density * 2048 * cols)
        a = jax.eval_shape(
            lambda x: jsr.CSR.fromdense(x, nse), jax.ShapeDtypeStruct(shape, "bfloat16")
        )
        text = exported(a, jax.ShapeDtypeStruct((cols, n), "bfloat16"))
        return next((own for own in KERNELS.values() if own in text), None)

    with jsr.arch.assume(name):
        assert [kernel(2048, 0.1, 512), kernel(512, 0.2, 512)] == ["densify", "entry_tiles"]
        assert {kernel(2048, 0.1, 8), kernel(2048, 0.02, 512), kernel(512, 0.01, 512)} == {None}


def exported(a, b):
    export = jax.export.export(
        jax.jit(lambda a, b: a @ b), platforms=["rocm"], disabled_checks=jsr.export_checks()
    )
    return export(a, b).mlir_module()


@pytest.mark.parametrize(("format", "dtype"), list(zip(FORMATS, TUNED, strict=True)))
@pytest.mark.parametrize("duplicates", [0, 20, 12_000, 3000, 900])
@pytest.mark.sampled
def test_products(backend, always, rng, format, dtype, duplicates):
    m, k = (37, 70) if always == "densify" else (40, 72)
    a = half_full(rng, format, dtype, (m, k), duplicates)
    b, x = draw(rng, (k, 24), dtype), draw(rng, (m, 24), dtype)

    def products(a, b, x):
        return a @ b, (x.T @ a).T, jsr.sddmm(a, x, b.T).data

    is_taken = duplicates <= (3000 if always == "densify" else -1 if dtype == "float32" else 900)
    assert jax.jit(products).lower(a, b, x).as_text().count(always) == 2 * is_taken
    y, z, sampled = jax.jit(products)(a, b, x)
    assert_product(y, a, b)
    assert_product(z, a.T, x)
    assert_sampled(sampled, a, x, b.T)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_inf_reaches_only_the_rows_that_store_its_column(backend, always, rng, dtype):
    stored = rng.random((40, 48)) < 0.5
    a, b = jsr.CSR.fromdense(stored).astype(dtype), np.ones((2, 48, 16), jnp.dtype(dtype))
    b[0, 5, 3], b[1, 7, 9] = np.inf, np.nan
    expected = np.tile(stored.sum(1, keepdims=True) - 20.0, (2, 1, 16))
    expected[0, stored[:, 5], 3], expected[1, stored[:, 7], 9] = np.inf, np.nan
    assert_equal(jsr.spmm(a, b, bias=-20.0, activation="relu"), np.maximum(expected, 0))


def test_garbage_in_any_leaf(backend, always, rng):
    a, b = half_full(rng, jsr.COO, "bfloat16"), draw(rng, (72, 8), "bfloat16")
    product = jax.jit(lambda a: a @ b)
    (data, *leaves), tree = jax.tree.flatten(a)
    for _ in range(6):
        spoiled = [jnp.asarray(garbage(rng, x) if rng.random() < 0.4 else x) for x in leaves]
        product(tree.unflatten([data, *spoiled])).block_until_ready()
    assert_product(product(a), a, b)
