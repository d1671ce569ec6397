"""MKL's inspector-executor products through ctypes. `pip install mkl` provides the library."""

import contextlib
import ctypes
import functools
import importlib.metadata
import os
import time
from ctypes import POINTER, byref, c_double, c_float, c_int, c_void_p

import numpy as np

_PLAIN, _GENERAL, _ROW_MAJOR, _COLUMN_MAJOR = 10, 20, 101, 102
# Its threads spin for so long after a call, and so stay awake between timed ones.
_SPIN_MS = 20
_LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}


def _struct(field, count):
    fields = [(f"f{i}", field) for i in range(count)]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})


@functools.cache
def library():
    """MKL, or None if it is not installed."""
    os.environ["KMP_BLOCKTIME"] = str(_SPIN_MS)
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("mkl"):
            if file.name.startswith("libmkl_rt.so"):
                return ctypes.CDLL(str(file.locate()))
    return None


def _call(name, *args):
    if status := getattr(library(), f"mkl_sparse_{name}")(*args):
        raise RuntimeError(f"mkl_sparse_{name} returned status {status}")


def _release(*handles):
    """Also waits until the cores are free for whoever is timed next."""
    for handle in handles:
        _call("destroy", handle)
    time.sleep(1.5e-3 * _SPIN_MS)


def _pointer(x):
    return x.ctypes.data_as(c_void_p)


def _arrays(m):
    return map(_pointer, (m.indptr[:-1], m.indptr[1:], m.indices, m.data))


def spmm(m, b):
    """Yields a call that allocates and returns `m @ b`, if MKL is there and has the dtype."""
    if library() is None or b.dtype.name not in _LETTERS:
        return
    letter, n, handle = _LETTERS[b.dtype.name], b.shape[1], c_void_p()
    real = c_float if letter in "sc" else c_double
    scalar = _struct(real, 2) if letter in "cz" else real
    general, order = _struct(c_int, 3)(_GENERAL), "C" if b.flags.c_contiguous else "F"
    layout, pitches = (_ROW_MAJOR, (n, n)) if order == "C" else (_COLUMN_MAJOR, m.shape[::-1])
    sizes = m.shape
    if m.format == "bsr":
        sizes = (_ROW_MAJOR, *(size // m.blocksize[0] for size in m.shape), m.blocksize[0])
    _call(f"{letter}_create_{m.format}", byref(handle), 0, *sizes, *_arrays(m))
    if n == 1:
        _call("set_mv_hint", handle, _PLAIN, general, 10_000)
    else:
        _call("set_mm_hint", handle, _PLAIN, general, layout, n, 10_000)
    _call("optimize", handle)
    head, source, zero = (_PLAIN, scalar(1), handle, general), _pointer(b), scalar(0)

    def call():
        out = np.empty((m.shape[0], n), b.dtype, order)
        if n == 1:
            _call(f"{letter}_mv", *head, source, zero, _pointer(out))
        else:
            _call(
                f"{letter}_mm",
                *head,
                layout,
                source,
                n,
                pitches[0],
                zero,
                _pointer(out),
                pitches[1],
            )
        return out

    yield call
    _release(handle)


def spgemm(a, b):
    """Yields a call of mkl_sparse_spmm on float32 CSR arrays, which leaves the rows unsorted.

    The call frees the product, and returns `read(values)` if it is given that function.
    """
    if library() is None:
        return
    handles = [c_void_p(), c_void_p()]
    for handle, m in zip(handles, (a, b), strict=True):
        _call("s_create_csr", byref(handle), 0, *m.shape, *_arrays(m))

    def call(read=None):
        out, result = c_void_p(), None
        _call("spmm", _PLAIN, *handles, byref(out))
        if read:
            starts, ends, indices, values = (POINTER(t)() for t in (c_int, c_int, c_int, c_float))
            fields = (c_int(), c_int(), c_int(), starts, ends, indices, values)
            _call("s_export_csr", out, *map(byref, fields))
            result = read(np.ctypeslib.as_array(values, (ends[a.shape[0] - 1],)))
        _call("destroy", out)
        return result

    yield call
    _release(*handles)
