"""What Python, NumPy and JAX may ask of a matrix gives the right answer, or a clear error."""

import inspect
import operator
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental import checkify
from meshes import BUILDERS
from support import A, B, Y, assert_equal

import jax_sparse_rocm as jsr


@pytest.fixture(params=BUILDERS)
def a(request):
    return BUILDERS[request.param](A)


def test_numpy_and_python_defaults_raise(a):
    uses = [np.asarray, np.count_nonzero, np.transpose, jnp.asarray, bool, len, list, np.abs]
    uses += [lambda a: np.dot(a, B), lambda a: np.array_equal(a, a), lambda a: np.array([a])]
    for compare in (operator.eq, operator.ne):
        uses += [lambda a, f=compare, x=x: f(a, x) for x in (a * 1, 0, A, jnp.asarray(A))]
        uses += [lambda a, f=compare, x=x: f(x, a) for x in (0, A, jnp.asarray(A))]
    for use in uses:
        with pytest.raises(TypeError):
            use(a)
    assert np.shape(a) == (3, 4) and {a: 1}[a] == 1 and a not in (None, "a")


def test_a_masked_array_is_refused():
    masked = np.ma.masked_equal([[1, 999]], 999)
    uses = [
        lambda: jsr.CSR.fromdense(masked),
        lambda: jsr.CSR.fromdense(list(masked)),
        lambda: jsr.Sparse24.fromdense(masked),
        lambda: jsr.prune24(masked),
        lambda: jsr.CSR.fromdense([[1, 2]]).with_data(masked[0]),
        lambda: jsr.COO(([1, 2], [0, 0], masked[0]), shape=(1, 1000)),
    ]
    for use in uses:
        with pytest.raises(TypeError, match="masked"):
            use()


def test_a_value_that_underflows_is_refused():
    w = np.array([[1e-50, 1]])
    uses = [
        lambda: jsr.CSR.fromdense(w),
        lambda: jsr.COO.from_scipy_sparse(sp.coo_array(w * 1j)),
        lambda: jsr.CSR.fromdense([[1, 2]]).with_data(w[0]),
    ]
    for use in uses:
        with pytest.raises(ValueError, match="jax_enable_x64"):
            use()


@pytest.mark.parametrize("function", [jsr.prune24, jsr.is_24, jsr.Sparse24.fromdense])
@pytest.mark.parametrize("shape", [(4, 4, 4), (2, 4, 4, 4)])
def test_an_axis_never_means_another(function, shape):
    for axis in (0, 1):
        with pytest.raises(ValueError, match=r"-1 .* -2"):
            function(np.zeros(shape), axis)
    assert jsr.Sparse24.fromdense(np.zeros(shape), -2).axis == -2


def test_sparse24_takes_its_own_nse():
    assert jsr.Sparse24.fromdense(A, nse=6).nse == 6
    with pytest.raises(ValueError, match="nse must be 6"):
        jsr.Sparse24.fromdense(A, nse=4)


def test_weakly_typed_values_give_one_dtype():
    def multiply(values, convert):
        a = jsr.COO((values, [0, 1], [0, 1]), shape=(2, 2))
        return convert(a) @ jnp.ones(2, jnp.bfloat16)

    for convert in (lambda a: a, lambda a: a.asformat(jsr.CSR), lambda a: a.astype(int) * 1.5):
        for run in (multiply, jax.jit(multiply, static_argnums=1)):
            assert run(jnp.full(2, 1.0), convert).dtype == "float32"


@pytest.mark.parametrize("target", [jsr.CSR, jsr.CSC, jsr.COO, jsr.BSR, jsr.Sparse24])
def test_donating_a_conversion_leaves_the_source_intact(a, target):
    is_blocked = target is jsr.BSR and not isinstance(a, jsr.BSR)
    converted = a.asformat(target, blocksize=2 if is_blocked else None)
    for leaf in jax.tree.leaves(converted):
        leaf.delete()  # as donation does
    assert_equal(a @ B, Y)
    assert_equal(B[:3].T @ a, B[:3].T @ A)


def test_donating_a_converted_bcoo_leaves_the_source_intact():
    m = jsr.COO.fromdense(A).to_bcoo()
    jax.jit(lambda a: -a, donate_argnums=0)(jsr.COO.from_bcoo(m))
    assert_equal(m.todense(), A)


def test_a_gradient_names_with_data(a):
    g = jax.grad(lambda a: (a @ B).sum(), allow_int=True)(a)
    uses = [lambda: g @ B, lambda: Y.T @ g, g.todense, g.sum, lambda: a - 0.1 * g]
    uses += [lambda: jsr.sddmm(g, Y, B.T), lambda: g.asformat(jsr.COO), lambda: g.coords]
    for use in uses:
        with pytest.raises(TypeError, match=r"A\.with_data\(g\.data\)"):
            use()


def test_a_tangent_names_with_data():
    @jax.custom_jvp
    def multiply(a):
        return a @ B

    multiply.defjvp(lambda primals, tangents: (primals[0] @ B, tangents[0] @ B))
    a = jsr.CSR.fromdense(A)
    with pytest.raises(TypeError, match=r"A\.with_data\(g\.data\)"):
        jax.grad(lambda v: multiply(a.with_data(v)).sum())(a.data)


def test_converted_leaves_name_astype(a):
    with pytest.raises(TypeError, match=r"A\.astype"):
        jax.tree.map(lambda x: x.astype(jnp.bfloat16), a) @ B


def test_other_mistakes_name_the_call_to_use(a):
    uses = {
        r"CSR\.from_scipy_sparse": lambda: jsr.CSR(sp.csr_array(A)),
        r"COO\.fromdense": lambda: jsr.COO(A),
        r"asformat\(jsr\.BSR\)": lambda: jsr.BSR(a),
        "needs shape=": lambda: type(a)(a.arrays),
        r"\+; use A\.todense": lambda: A + a,
        r"-; use A\.todense": lambda: a - jnp.asarray(A),
    }
    for message, use in uses.items():
        with pytest.raises(TypeError, match=message):
            use()


class Adjacency(jsr.CSR):
    def count_neighbours(self):
        return self.sum(1)


def test_a_subclass_works():
    a = Adjacency.fromdense(A)
    assert_equal(jax.jit(lambda a: (2 * a).count_neighbours())(a), [6, 0, 4])
    assert type(pickle.loads(pickle.dumps(a))) is Adjacency
    assert inspect.getsource(jsr.CSR).startswith("class CSR(")


@pytest.mark.parametrize("terms", [{"alpha": 2.0}, {"alpha": 0.0}, {"beta": 2.0}])
def test_linear_transpose_of_scaled_products(terms):
    a = jsr.CSR.fromdense(A)
    square = a @ a.T
    functions = [
        lambda v: jsr.spgemm(a.with_data(v), a.T, square.with_data(v[:2]), **terms).data,
        lambda v: jsr.spmm(a.with_data(v), B, v.reshape(2, 2)[:1], **terms),
    ]
    for function in functions:
        out, pull_back = jax.vjp(function, a.data)
        assert_equal(jax.linear_transpose(function, a.data)(out)[0], pull_back(out)[0])


OPERATIONS = {
    "todense": lambda a: a.todense(),
    "coords": lambda a: a.coords,
    "product": lambda a: jsr.spmm(a, jnp.asarray(B), alpha=2.0, activation="gelu"),
    "sum": lambda a: (a.sum(0), jsr.stack([a, a]).sum(0)),
    "BSR": lambda a: a.asformat(jsr.BSR, blocksize=2, nse=16).todense(),
    "fromdense": lambda a: jsr.CSC.fromdense(a.todense(), nse=5).todense(),
    "A + A": lambda a: (a + a).todense(),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILDERS)
def test_strict_promotion_and_checkify(name):
    a = BUILDERS[name](A)

    def run_all(a):
        return {key: operation(a) for key, operation in OPERATIONS.items()}

    expected = run_all(a)
    with jax.numpy_dtype_promotion("strict"):
        jax.tree.map(assert_equal, jax.jit(run_all)(a), expected)
    error, results = jax.jit(checkify.checkify(run_all, checkify.all_checks))(a)
    error.throw()
    jax.tree.map(assert_equal, results, expected)
