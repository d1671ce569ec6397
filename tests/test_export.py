"""Programs that outlive their process: `jax.export` and the persistent compilation cache."""

import subprocess
import sys

import jax
import pytest
from meshes import BUILDERS
from support import A, B, Y, assert_equal, kernel_calls

import jax_sparse_rocm as jsr


def exported(function, *args, **options):
    export = jax.export.export(jax.jit(function), disabled_checks=jsr.export_checks(), **options)
    return export(*args)


def in_new_process(code, *args):
    imports = "import sys, jax, numpy as np, jax_sparse_rocm as jsr\n"
    done = subprocess.run([sys.executable, "-c", imports + code, *args], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return done.stdout.decode().strip()


@pytest.mark.parametrize("kind", BUILDERS)
def test_matrices_as_arguments_and_results(kind):
    a = BUILDERS[kind](A)
    stored = exported(lambda a, b: (a @ b, -a.T), a, B).serialize()
    y, negative = jax.export.deserialize(stored).call(a, B)
    assert_equal(y, Y)
    assert_equal(negative.todense(), -A.T)


def test_a_traced_pattern_a_sparse_product_and_a_gradient():
    def function(x):
        a = jsr.CSR.fromdense(x, nse=6, check=False)
        return jsr.spgemm(a, a.T, nse=4, check=False).sum()

    program = jax.export.deserialize(exported(function, A).serialize(vjp_order=1))
    value, gradient = jax.value_and_grad(program.call)(A)
    assert value == (A @ A.T).sum()
    assert_equal(gradient, 2 * A.sum(0) * (A != 0))


def test_for_gpus_that_this_machine_lacks():
    a, platforms = jsr.CSR.fromdense(A), ("rocm", "cuda", "cpu")
    program = exported(lambda a, b: a @ b, a, B, platforms=platforms[:1])
    assert kernel_calls(jax.export.deserialize(program.serialize()).mlir_module()) == ["spmm"]
    program = exported(lambda a, b: a @ b, a, B, platforms=platforms)
    assert_equal(jax.export.deserialize(program.serialize()).call(a, B), Y)


def test_in_a_process_that_lowers_no_product(tmp_path):
    a = jsr.CSR.fromdense(A)
    (tmp_path / "program").write_bytes(exported(lambda b: a @ b, B).serialize())
    code = f"""
jax.config.update("jax_num_cpu_devices", 2)  # It raises if the import has started a back end.
program = jax.export.deserialize(bytearray(open(sys.argv[1], "rb").read()))
print(program.call(np.float32({B.tolist()})).tolist())
"""
    assert in_new_process(code, tmp_path / "program") == str(Y.tolist())


def test_the_compilation_cache_serves_another_process_and_pattern(tmp_path):
    code = """
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
a, events = jsr.CSR.fromdense(np.eye(4, k=int(sys.argv[2]))), []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name.split("/")[-1]))
y = jax.jit(jax.grad(lambda x, a: (a @ x).sum()))(np.ones(4), a)
print(y.tolist(), events.count("cache_hits"), events.count("cache_misses"))
"""
    assert in_new_process(code, tmp_path, "1") == "[0.0, 1.0, 1.0, 1.0] 0 1"
    assert in_new_process(code, tmp_path, "-1") == "[1.0, 1.0, 1.0, 0.0] 1 0"
