"""cuSPARSE's sparse-sparse products on float32 torch tensors. A call returns the result's values.

Only device time is measured, so the allocations and size queries inside a call cost it nothing.
"""

import contextlib
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p

import torch
from cusparse import _INT32, _TYPES, _call, _create, _handle, _pointer, _sparse

_FLOAT, _ONE, _ZERO = _TYPES["float32"], c_float(1), c_float(0)
_ALGORITHMS = {"ALG1": 3, "ALG2": 4, "ALG3": 5}
_REUSE_ALGORITHMS = {"deterministic": 1, "nondeterministic": 2}
_CHUNK_FRACTION = c_float(0.2)


class _Product:
    """The descriptors and buffers of one `a @ b`, each of which is a pattern and its values."""

    def __init__(self, a, b, algorithm):
        self.buffers, self.work = [], c_void_p()
        _call("SpGEMM_createDescr", byref(self.work))
        self.indptr = self.empty(a[0].shape[0] + 1, torch.int32)
        sizes = map(c_int64, (a[0].shape[0], b[0].shape[1], 0))
        arrays = (_pointer(self.indptr), None, None)
        self.out = _create("Csr", *sizes, *arrays, _INT32, _INT32, 0, _FLOAT)
        head, factors = (_handle(), 0, 0), (_sparse("csr", *a), _sparse("csr", *b))
        self.symbolic = (*head, *factors, self.out, algorithm, self.work)
        self.numeric = (*head, byref(_ONE), *factors, byref(_ZERO), self.out, _FLOAT)
        self.numeric += (algorithm, self.work)

    def empty(self, count, dtype=torch.uint8):
        self.buffers.append(torch.empty(max(count, 1), dtype=dtype, device="cuda"))
        return self.buffers[-1]

    def step(self, name, head, buffers=1, tail=()):
        """Asks for the sizes of a step's buffers, and then runs it."""
        sizes = [c_size_t() for _ in range(buffers)]
        for pointer in (lambda _: None, lambda size: _pointer(self.empty(size.value))):
            _call(name, *head, *(x for size in sizes for x in (byref(size), pointer(size))), *tail)

    def allocate(self):
        sizes = [c_int64() for _ in range(3)]
        _call("SpMatGetSize", self.out, *map(byref, sizes))
        col, values = (self.empty(sizes[2].value, t) for t in (torch.int32, torch.float32))
        _call("CsrSetPointers", self.out, *map(_pointer, (self.indptr, col, values)))
        return values


def _whole(a, b, algorithm):
    p = _Product(a, b, algorithm)
    p.step("SpGEMM_workEstimation", p.numeric)
    if algorithm == _ALGORITHMS["ALG1"]:
        p.step("SpGEMM_compute", p.numeric)
    else:
        size = c_size_t()
        p.step("SpGEMM_estimateMemory", (*p.numeric, _CHUNK_FRACTION), tail=[byref(size)])
        _call("SpGEMM_compute", *p.numeric, byref(size), _pointer(p.empty(size.value)))
    values = p.allocate()
    _call("SpGEMM_copy", *p.numeric)
    _call("SpGEMM_destroyDescr", p.work)
    return values


def whole(a, b):
    """(name, call) for each algorithm of cusparseSpGEMM that has the resources."""
    for name, algorithm in _ALGORITHMS.items():
        with contextlib.suppress(RuntimeError):
            _whole(a, b, algorithm)
            yield f"cuSPARSE SpGEMM {name}", lambda algorithm=algorithm: _whole(a, b, algorithm)


def reusing(a, b):
    """(name, call) for cusparseSpGEMMreuse_compute, with the pattern and its maps made first."""
    for name, algorithm in _REUSE_ALGORITHMS.items():
        with contextlib.suppress(RuntimeError):
            p = _Product(a, b, algorithm)
            p.step("SpGEMMreuse_workEstimation", p.symbolic)
            p.step("SpGEMMreuse_nnz", p.symbolic, buffers=3)
            values = p.allocate().zero_()
            p.step("SpGEMMreuse_copy", p.symbolic)

            def call(p=p, values=values):
                _call("SpGEMMreuse_compute", *p.numeric)
                return values

            call()
            yield f"cuSPARSE SpGEMMreuse {name}", call
