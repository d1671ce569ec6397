"""What programs are lowered to, on this machine and for others."""

import jax
import numpy as np
import pytest
from support import A, B, V, Y, kernel_calls

import jax_sparse_rocm as jsr


def training_step(v, a, b):
    return jax.value_and_grad(lambda v, b: (a.with_data(v) @ b).sum(), (0, 1))(v, b)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "rocm", "tpu"])
def test_lowering_needs_no_device(platform):
    traced = jax.jit(training_step).trace(V, jsr.CSR.fromdense(A), B)
    assert "jsr_spmm" in str(traced.jaxpr)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert sorted(kernel_calls(text)) == ([] if platform == "tpu" else ["sddmm", "spmm", "spmm"])
    assert "callback" not in text


def test_handlers_refuse_buffers_that_do_not_fit():
    call = jax.ffi.ffi_call("jsr_entries_sddmm_v3", jax.ShapeDtypeStruct((4,), "float32"))
    index = np.zeros(4, np.int32)
    options = {
        "present": np.int32(0b1111),
        "algorithm": np.int32(0),
        "segments": np.int64([0, -1] * 4),
        "named": False,
        "sums": np.int32(0),
        "x_transposed": False,
        "y_transposed": False,
    }
    with (
        jax.default_device(jax.devices("cpu")[0]),
        pytest.raises(Exception, match="row has the wrong length"),
    ):
        call(Y, B, index[:3], index, **options).block_until_ready()
