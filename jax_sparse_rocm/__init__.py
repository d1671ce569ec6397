"""Fast sparse matrix products for JAX on AMD GPUs, NVIDIA GPUs and CPUs."""

import pkgutil

# In a checkout this folder shadows an installed copy, which is where the native modules are.
__path__ = pkgutil.extend_path(__path__, __name__)

from . import arch
from ._checkpoints import migrate_checkpoint
from ._epilogue import Activation
from ._export import export_checks
from ._files import load
from ._formats.blocked import BSR, BlockedELL, TransposedBlockedELL, TransposedBSR
from ._formats.matrix import SparseMatrix
from ._formats.pruned import Sparse24, TransposedSparse24
from ._formats.pruning import is_24, prune24
from ._formats.row_sharded import RowSharded, shard_rows
from ._formats.unstructured import COO, CSC, CSR
from ._primitives.precision import UnsupportedError
from ._products import sddmm, spmm
from ._spgemm import spgemm
from ._stack import stack

__all__ = [
    "BSR",
    "COO",
    "CSC",
    "CSR",
    "Activation",
    "BlockedELL",
    "RowSharded",
    "Sparse24",
    "SparseMatrix",
    "TransposedBSR",
    "TransposedBlockedELL",
    "TransposedSparse24",
    "UnsupportedError",
    "arch",
    "export_checks",
    "is_24",
    "load",
    "migrate_checkpoint",
    "prune24",
    "sddmm",
    "shard_rows",
    "spgemm",
    "spmm",
    "stack",
]
