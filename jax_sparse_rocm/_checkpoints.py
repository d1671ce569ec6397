"""Opens Orbax and Equinox checkpoints of any release, by rebuilding each matrix's plan.

A checkpoint holds a matrix's defining arrays, and then its plan. The plan is always two leaves that
start with a status word, so a new layout needs no code here. Only `plan_v1`, which releases up to
0.4 wrote, had other leaves.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import jax
import numpy as np

from ._base.arrays import Array
from ._base.status import decode_status, is_status_word, raise_cause
from ._formats.blocked import BSR
from ._formats.matrix import SparseMatrix
from ._formats.pruned import Sparse24
from ._formats.row_sharded import RowSharded
from ._formats.tree import PLAN_KEYS
from ._formats.unstructured import CSC, CSR

# The keys below `plan_v1` in the order of the leaves. "rows" is a field of two kinds of node.
_V1_SHARDED_KEYS = ("local", "rows", "cols")
_V1_OTHER_KEYS = (
    "sent",
    "sums",
    "by_row",
    "by_col",
    "indptr",
    "indices",
    "schedule",
    "positions",
    "rows",
)


def migrate_checkpoint[Tree](path: str | os.PathLike[str], like: Tree) -> Tree:
    """Reads a checkpoint that this release or an earlier one wrote, into the structure of `like`.

    `path` is a directory that Orbax's `StandardCheckpointer` or `PyTreeCheckpointer` wrote, or a
    file of `equinox.tree_serialise_leaves`. `like` is the pytree that you would give that library:
    its matrices have the stored formats, shapes, dtypes, `nse` and `transpose_plan`. The defining
    arrays are read and checked, and the plans are built again. The checkpoint is not changed.

    A `ValueError` names a matrix that does not fit `like`, or whose stored status is invalid.
    """
    path = Path(path).absolute()
    return _read_orbax(path, like) if path.is_dir() else _read_equinox(path, like)


def _is_matrix(x: Any) -> bool:
    return isinstance(x, SparseMatrix)


def _rebuild_matrix(like: Any, arrays: list[Array], plan: list[Array], is_v1: bool) -> Any:
    """`like` with the stored values and index leaves. `plan` has the stored plan's leaves."""
    expected, tree = jax.tree.flatten((like._data, like._indices))
    stored, needed = ([(x.shape, x.dtype.name) for x in each] for each in (arrays, expected))
    if stored != needed:
        raise ValueError(f"the checkpoint has the arrays {stored}, but {like} needs {needed}")
    a = like._assemble(*jax.tree.unflatten(tree, arrays), like._plan, like._shape)
    # An optimiser's state has a matrix's structure, but None or zeros for its integer leaves.
    if like._indices[0] is None or (
        not any(x.any() for x in (*arrays[1:], *plan)) and (plan or arrays[-1].size)
    ):
        a._plan = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like._plan)
    else:
        for leaf, tag in () if is_v1 else zip(plan, like._get_tags(), strict=True):
            raise_cause(decode_status(leaf[..., 0], tag, ignore_version=True))
        if isinstance(like, RowSharded):
            a._plan = a._make_statuses(None, ())
        else:
            a._is_validated = True
            a = a._rebuild()

    def put_like(x: Array, other: Any) -> Array:
        is_placed = getattr(other, "committed", True)
        return jax.device_put(
            x.reshape(other.shape), getattr(other, "sharding", None) if is_placed else None
        )

    return jax.tree.map(put_like, a, like)


def _list_v1_leaves(node: Any) -> list[Array]:
    if isinstance(node, Mapping):
        keys = _V1_SHARDED_KEYS if "local" in node else _V1_OTHER_KEYS
        node = [node.get(key) for key in keys]
    if isinstance(node, list | tuple):
        return [leaf for child in node for leaf in _list_v1_leaves(child)]
    return [] if node is None else [node]


def _read_orbax(path: Path, like: Any) -> Any:
    import orbax.checkpoint as ocp

    def get_target(keys: Any, x: Any) -> Any:
        """For a matrix, what the checkpoint has there, as host arrays."""
        if not _is_matrix(x):
            return x
        node = metadata
        try:
            for key in keys:
                name = jax.tree_util.keystr((key,), simple=True)
                node = node[name if isinstance(node, Mapping) else int(name)]
            if missing := {"data", x._index_names[0]} - node.keys():
                raise KeyError(missing)
        except (LookupError, TypeError, AttributeError, ValueError):
            where = jax.tree_util.keystr(keys)
            raise ValueError(f"{path} holds no {type(x).__name__} at like{where}") from None
        return jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), node)

    def convert(keys: Any, x: Any, node: Any) -> Any:
        if not _is_matrix(x):
            return node
        is_v1, arrays = "plan_v1" in node, [node["data"], *map(node.get, x._index_names)]
        plan = (
            _list_v1_leaves(node["plan_v1"])
            if is_v1
            else jax.tree.leaves([node[k] for k in PLAN_KEYS])
        )
        if is_v1 and isinstance(x, RowSharded):
            arrays, plan = arrays + plan, []
        try:
            return _rebuild_matrix(x, jax.tree.leaves(arrays), plan, is_v1)
        except ValueError as error:
            raise ValueError(
                f"cannot read like{jax.tree_util.keystr(keys)} from {path}: {error}"
            ) from None

    with ocp.StandardCheckpointer() as checkpointer:
        metadata = checkpointer.metadata(path).item_metadata.tree
        restored = checkpointer.restore(
            path, jax.tree.map_with_path(get_target, like, is_leaf=_is_matrix)
        )
    return jax.tree.map_with_path(convert, like, restored, is_leaf=_is_matrix)


def _count_v1_plan_leaves(like: Any) -> int:
    if like._plan[0] is None or isinstance(like, Sparse24 | RowSharded):
        return 0
    major, minor = (2, 4) if isinstance(like, CSR | CSC | BSR) else (5, 5)
    return major + minor * like._has_transpose_plan


def _has_status_words(path: Path) -> bool:
    """Whether any array of an Equinox file is a plan leaf. The file stores no keys."""
    with path.open("rb") as file:
        while file.peek(1):
            x = np.load(file)
            if x.dtype == np.int32 and x.ndim and x.size and is_status_word(x[..., 0]).all():
                return True
    return False


def _read_equinox(path: Path, like: Any) -> Any:
    import equinox as eqx

    path = path if path.suffix else path.with_suffix(".eqx")  # as Equinox names it
    is_v1 = not _has_status_words(path)

    def read_array(file: IO[bytes], dtype: np.dtype) -> Array:
        x = np.load(file)
        return x.view(dtype) if x.dtype.kind == "V" else x  # NumPy stores bfloat16 as bytes.

    def read_leaf(file: IO[bytes], x: Any) -> Any:
        if not _is_matrix(x):
            return eqx.default_deserialise_filter_spec(file, x)
        arrays = [read_array(file, leaf.dtype) for leaf in jax.tree.leaves((x._data, x._indices))]
        count = _count_v1_plan_leaves(x) if is_v1 else len(jax.tree.leaves(x._plan))
        return _rebuild_matrix(x, arrays, [np.load(file) for _ in range(count)], is_v1)

    with path.open("rb") as file:
        try:
            restored = eqx.tree_deserialise_leaves(file, like, read_leaf, _is_matrix)
        except RuntimeError as error:
            cause: BaseException = error
            while cause.__cause__:  # Equinox wraps it once for each level of the tree.
                cause = cause.__cause__
            raise ValueError(f"cannot read {path}: {error}: {cause}") from error
        if file.peek(1):
            raise ValueError(f"{path} holds more leaves than `like`")
    return restored
