"""The GPU as a benchmark platform: the module of the default device's vendor."""

import importlib

import jax_sparse_rocm as jsr

IS_AMD = jsr.arch.current().name.startswith("gfx")
_vendor = importlib.import_module("gpu_amd" if IS_AMD else "gpu_nvidia")


def __getattr__(name):
    return getattr(_vendor, name)
