"""A test file of your own, which skips what an architecture cannot do.

The marker and the option come with the package. Compare these, on any machine:

    pytest -rs examples/test_by_architecture.py
    pytest -rs examples/test_by_architecture.py --sparse-arch=gfx90a
"""

import numpy as np
import pytest
from jax import lax

import jax_sparse_rocm as jsr

SIX_PASSES = lax.DotAlgorithmPreset.BF16_BF16_F32_X6


@pytest.mark.parametrize(
    "precision",
    [
        lax.Precision.HIGHEST,
        pytest.param(SIX_PASSES, marks=pytest.mark.requires_arch(SIX_PASSES)),
    ],
)
def test_a_layer_keeps_float32_accuracy(precision):
    w, x = np.random.default_rng(0).random((2, 32, 32), np.float32)
    y = jsr.spmm(jsr.BSR.fromdense(w, blocksize=16), x, precision=precision)
    np.testing.assert_allclose(y, w.astype(np.float64) @ x, rtol=1e-5)
