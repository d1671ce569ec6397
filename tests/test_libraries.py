"""A matrix in Flax, Equinox and Orbax, under `jax.checkpoint`, and with donated buffers."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from meshes import BUILDERS
from support import A, B, assert_equal

import jax_sparse_rocm as jsr

# One step of size 1 down the gradient of (A @ B).sum() subtracts this from each stored value.
GRADIENT = np.broadcast_to(B.sum(1), A.shape)


@pytest.fixture(params=BUILDERS)
def a(request):
    return BUILDERS[request.param](A)


def after_one_step(a):
    return A - GRADIENT * a.with_data(jnp.ones_like(a.data)).todense()


class EquinoxLayer(eqx.Module):
    a: jsr.SparseMatrix


def test_a_flax_module_trains_and_is_restored_by_orbax(a, tmp_path):

    class FlaxLayer(nnx.Module):
        def __init__(self, a):
            self.pattern, self.values = nnx.Variable(a), nnx.Param(a.data)

        def matrix(self):
            return self.pattern.get_value().with_data(self.values[...])

    @nnx.jit
    def step(model, optimizer):
        optimizer.update(model, nnx.grad(lambda model: (model.matrix() @ B).sum())(model))

    model = FlaxLayer(a)
    step(model, nnx.Optimizer(model, optax.sgd(1.0), wrt=nnx.Param))
    fresh = nnx.eval_shape(FlaxLayer, jax.tree.map(jnp.zeros_like, a))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "model", nnx.state(model))
        checkpointer.wait_until_finished()
        nnx.update(fresh, checkpointer.restore(tmp_path / "model", nnx.state(fresh)))
    fresh.matrix().check()
    assert_equal(fresh.matrix().todense(), after_one_step(a))


def test_orbax_restores_a_matrix(a, tmp_path):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "matrix", a.T)
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "matrix", jax.tree.map(jnp.zeros_like, a.T))
    assert_equal(B.T @ restored, (A @ B).T)


def test_an_equinox_module_trains_and_is_saved(a, tmp_path):
    @eqx.filter_jit
    def step(model):
        gradient = eqx.filter_grad(lambda model: (model.a @ B).sum())(model)
        return eqx.apply_updates(model, jax.tree.map(jnp.negative, gradient))

    eqx.tree_serialise_leaves(tmp_path / "model.eqx", step(EquinoxLayer(a)))
    model = eqx.tree_deserialise_leaves(tmp_path / "model.eqx", EquinoxLayer(a))
    assert_equal(model.a.todense(), after_one_step(a))


def test_checkpoint_and_donation(a):
    @jax.checkpoint
    def loss(values, a):
        return jsr.spmm(a.with_data(values), B, bias=1.0, activation="relu").sum()

    def step(a):
        return a.with_data(a.data - jax.grad(loss)(a.data, a))

    expected, stepped = after_one_step(a), jax.jit(step, donate_argnums=0)(a)
    assert a.data.is_deleted()
    stepped.check()
    assert_equal(stepped.todense(), expected)


def test_a_repr_is_short_whatever_the_leaves():
    a = jsr.BSR.fromdense(np.ones((3, 64, 64)), blocksize=(2, 4)).T
    text = "TransposedBSR(float32[3, 64, 64], nse=4096, blocksize=(4, 2))"
    assert repr(a) == repr(jax.eval_shape(lambda: a)) == text
    assert repr(eqx.filter(a, eqx.is_inexact_array)) == text
    ell = eqx.filter(jsr.BlockedELL.fromdense(A, blocksize=2), eqx.is_inexact_array)
    assert repr(ell) == "BlockedELL(float32[3, 4], nse=16)"
    assert len(repr(jax.tree.map(lambda x: x.ravel().tolist(), a))) < 99
