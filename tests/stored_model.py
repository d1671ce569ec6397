"""The model that the checkpoints in stored/ hold. It must build with every released version."""

import jax
import jax.numpy as jnp
import numpy as np

import jax_sparse_rocm as jsr


def make_dense(seed):
    """A 2:4 matrix of small integers. Each seed gives another pattern with the same row lengths."""
    row, col = np.indices((8, 12))
    is_stored = ((col + seed * (row % 3)) % 4 < 2) & ((row // 4 + col // 4 + seed) % 3 > 0)
    return np.where(is_stored, 1 + (3 * row + col + seed) % 7, 0).astype(np.float32)


def make_model(seed):
    """A matrix of every format, between other leaves, and the dense form of each matrix."""
    w, other = make_dense(seed), make_dense(seed + 1)
    csr, model, dense = jsr.CSR.fromdense(w), {}, {}
    matrices = {
        "csr": csr,
        "csr_padded": jsr.CSR.fromdense(w, nse=40, transpose_plan=False),
        "csr_int8": csr.astype(np.int8),
        "csc": jsr.CSC.fromdense(w),
        "coo": jsr.COO.fromdense(w.astype(jnp.bfloat16)),
        "coo_one_plan": jsr.COO.fromdense(w, transpose_plan=False),
        "bsr": jsr.BSR.fromdense(w, blocksize=(2, 4)),
        "ell": jsr.BlockedELL.fromdense(w, blocksize=4),
        "ell_one_plan": jsr.BlockedELL.fromdense(w, blocksize=4, transpose_plan=False),
        "sparse24": jsr.Sparse24.fromdense(w),
    }
    for name, a in matrices.items():
        model[name], dense[name] = a, w
        model[f"{name}_transposed"], dense[f"{name}_transposed"] = a.T, w.T
    model["stack"], dense["stack"] = (
        jsr.stack([csr, jsr.CSR.fromdense(other)]),
        np.stack([w, other]),
    )
    model["heads"], dense["heads"] = csr.with_data(jnp.stack([csr.data, -csr.data])), [w, -w]
    # The shapes of a RowSharded depend on its pattern, so only its values change with the seed.
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("rows",))
    dense["row_sharded"] = make_dense(1) * (1 + seed)
    model["row_sharded"] = jsr.shard_rows(jsr.CSR.fromdense(dense["row_sharded"]), mesh, "rows")
    model["row_sharded_transposed"] = model["row_sharded"].T
    dense["row_sharded_transposed"] = dense["row_sharded"].T
    return {"bias": jnp.arange(3.0) + seed, "layers": [model], "step": jnp.int32(seed)}, dense
