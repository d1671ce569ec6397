"""The shape of the package: imports run one way, and public names are documented."""

import ast
import inspect

from native import ROOT

import jax_sparse_rocm as jsr

PACKAGE = ROOT / "jax_sparse_rocm"
# From the bottom up. Any other module at the top of the package is interface, above all of these.
LAYERS = ["arch", "_base", "_epilogue", "_plans", "_kernels", "_primitives", "_formats"]


def height(name):
    return LAYERS.index(name) if name in LAYERS else len(LAYERS)


def test_imports_run_down_the_layers():
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                for name in [node.module] if node.module else [x.name for x in node.names]:
                    assert height(name.partition(".")[0]) <= height(parts[0]), (path, name)


def test_every_public_name_has_a_docstring():
    for name in jsr.__all__:
        value = getattr(jsr, name)
        assert value.__doc__, name
        for member, own in inspect.getmembers(value) if inspect.isclass(value) else ():
            if not member.startswith("_") and (callable(own) or isinstance(own, property)):
                assert inspect.getdoc(own), (name, member)
