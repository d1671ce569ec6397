"""What users stored with an earlier release still opens.

Each file in stored/ was written by the release that it is named after, and never changes.
0.1.0.pickle holds, for each matrix, its pickle, the format's name, `arrays`, `shape` and the dense
form. 0.4.0/ holds `stored_model.make_model(1)` as a pickle and as both kinds of checkpoint.
"""

import gc
import pickle
import shutil
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from stored_model import make_dense, make_model
from support import assert_equal, wide

import jax_sparse_rocm as jsr
from jax_sparse_rocm._base import status
from jax_sparse_rocm._plans import packing

STORED = Path(__file__).with_name("stored")
CASES = [
    pytest.param(case, id=f"{path.stem}: {name}")
    for path in sorted(STORED.glob("*.pickle"))
    for name, case in pickle.loads(path.read_bytes()).items()
]
assert CASES


@pytest.mark.parametrize("case", CASES)
def test_a_pickle_and_the_arrays_open_whole(case):
    format, dense = getattr(jsr, case["format"]), wide(case["dense"])
    for a in (pickle.loads(case["pickled"]), format(case["arrays"], shape=case["shape"])):
        assert (type(a), a.dtype) == (format, case["arrays"][0].dtype)
        jax.tree.map(assert_equal, a.arrays, case["arrays"])
        assert_equal(a @ np.eye(a.shape[-1], dtype=a.dtype), dense)


def assert_is_stored_model(model, skipped=()):
    expected, dense = make_model(1)
    assert_equal(model["bias"], expected["bias"])
    assert model["step"] == 1
    (matrices,), (expected,) = model["layers"], expected["layers"]
    assert matrices.keys() == expected.keys() - {*skipped}
    for name, a in matrices.items():
        a.check()
        assert type(a) is type(expected[name]) and a.dtype == expected[name].dtype
        assert_equal(a.todense(), dense[name])
        if not name.startswith("coo_one_plan_t") or not skipped:  # 0.4.0 pickled its other plan.
            jax.tree.map(assert_equal, a, expected[name])


def save_checkpoint(library, directory, model):
    if library == "equinox":
        eqx.tree_serialise_leaves(directory / "model.eqx", model)
        return directory / "model.eqx"
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(directory / "model", model)
    return directory / "model"


def find_old_checkpoint(library, directory):
    if library == "equinox":
        return STORED / "0.4.0/model.eqx"
    shutil.unpack_archive(STORED / "0.4.0/model.orbax.zip", directory / "old")
    return directory / "old"


LIBRARIES = pytest.mark.parametrize("library", ["orbax", "equinox"])


def test_a_pickled_model_opens_unchanged():
    model = pickle.loads((STORED / "0.4.0/model.pickle").read_bytes())
    assert_is_stored_model(model, skipped=("row_sharded", "row_sharded_transposed"))


@LIBRARIES
@pytest.mark.parametrize("is_abstract", [False, True])
def test_a_checkpoint_of_0_4_0_migrates(library, is_abstract, tmp_path):
    like, _ = make_model(0)
    if is_abstract:
        like = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(
                x.shape, x.dtype, sharding=x.sharding if x.committed else None
            ),
            like,
        )
    assert_is_stored_model(jsr.migrate_checkpoint(find_old_checkpoint(library, tmp_path), like))


@LIBRARIES
@pytest.mark.slow
def test_a_checkpoint_with_any_other_plan_migrates(library, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(status, "PLAN_VERSION", 9)
        patch.setattr(packing, "_ALIGNMENT", 5)
        path = save_checkpoint(library, tmp_path, make_model(1)[0])
    jax.clear_caches()
    assert_is_stored_model(jsr.migrate_checkpoint(path, make_model(0)[0]))


@LIBRARIES
@pytest.mark.parametrize("is_trained", [eqx.is_inexact_array, eqx.is_array])
def test_an_optimisers_state_migrates(library, is_trained, tmp_path):
    def make_state(seed):
        w = make_dense(seed)
        model = [jsr.CSR.fromdense(w), jsr.Sparse24.fromdense(w)]
        return model, optax.adam(0.1).init(eqx.filter(model, is_trained))

    state = jax.tree.map(lambda x: x + 1 if eqx.is_inexact_array(x) else x, make_state(1))
    restored = jsr.migrate_checkpoint(save_checkpoint(library, tmp_path, state), make_state(0))
    jax.tree.map(assert_equal, restored, state)


@LIBRARIES
def test_migration_refuses_what_does_not_fit_or_was_invalid(library, tmp_path):
    a = jsr.CSR.fromdense(np.triu(np.ones((4, 4))))
    path = save_checkpoint(library, tmp_path, [a, jax.tree.map(jnp.add, a, a)])
    likes = {
        "arithmetic": [a, a],
        "another format": [a.asformat(jsr.CSC), a],
        "has the arrays": [a.asformat(jsr.CSR, nse=12), a],
    }
    for message, like in likes.items():
        with pytest.raises(ValueError, match=message):
            jsr.migrate_checkpoint(path, like)


# Orbax abandons its other reads when one fails.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@LIBRARIES
@pytest.mark.parametrize("format", [jsr.CSR, jsr.BSR, jsr.BlockedELL, jsr.Sparse24])
@pytest.mark.sampled
def test_a_checkpoint_restored_into_the_transposed_format_is_invalid(library, format, tmp_path):
    options = {"blocksize": 2} if hasattr(format, "blocksize") else {}
    a = format.fromdense(np.roll(np.diag([1.0, 2, 3, 4]), 2, 1), **options)
    path = save_checkpoint(library, tmp_path, a)
    try:
        if library == "equinox":
            restored = eqx.tree_deserialise_leaves(path, a.T)
        else:
            restored = ocp.StandardCheckpointer().restore(path, a.T)
    except (ValueError, RuntimeError) as error:
        assert "shape" in str(error)  # of a plan leaf
        restored = None
    gc.collect()
    if restored is None:
        return
    assert np.isnan(restored @ np.ones(4)).all()
    with pytest.raises(ValueError, match="another format"):
        restored.check()


@pytest.mark.parametrize("transpose_plan", [True, False])
@pytest.mark.parametrize("format", [jsr.CSR, jsr.COO])
def test_a_pickle_keeps_the_structure_and_the_leaves(format, transpose_plan):
    a = format.fromdense(make_dense(0), transpose_plan=transpose_plan).T
    jax.tree.map(assert_equal, pickle.loads(pickle.dumps(a)), a)


def test_pickles_name_no_private_module():
    assert b"jax_sparse_rocm._" not in pickle.dumps(
        (jsr.CSR, jsr.BSR.fromdense(np.eye(2), blocksize=1).T)
    )
    assert pickle.loads(pickle.dumps(jsr.CSR)) is jsr.CSR
