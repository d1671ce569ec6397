"""The CPU kernels and the emulated GPU kernels under AddressSanitizer."""

import os
import subprocess
import sys

import native
import pytest

TESTS = {
    "spmm": ["every_width", "other_dtypes", "many_short_rows_and_wide_operands"],
    "cpu_rows": ["garbage", "padding_between_and_after_entries"],
    "sddmm": ["every_width"],
    "gradient_pairs": ["long_rows_and_little_scratch"],
    "epilogue": ["everything_at_once"],
    "blocks": ["garbage_in_any_leaf", "any_block_size_and_dtype", "each_matrix_unit"],
    "pruned": [
        "garbage_marks_stay_in_bounds",
        "random_shapes",
        "a_vector_for_each_matrix_with_an_epilogue",
    ],
    "tiles": ["long_sums_are_cut_into_parts"],
    "entry_tiles": ["random_products"],
    "densified": ["garbage_in_any_leaf"],
    "spgemm_kernels": ["garbage_in_any_leaf", "rows_around_the_width_of_a_register"],
}


@pytest.mark.slow
def test_no_access_is_out_of_bounds():
    ask = [native.COMPILER, "-print-file-name=libasan.so"]
    runtime = subprocess.run(ask, capture_output=True, text=True, check=True).stdout.strip()
    if not os.path.isabs(runtime):
        pytest.skip("the C++ compiler has no shared AddressSanitizer runtime")
    native.build_emulator(sanitize=True)
    native.build_cpu(sanitize=True)
    environment = os.environ | {
        "JSR_TEST_SANITIZE": "1",
        "JAX_PLATFORMS": "cpu",
        # The runtime must find C++'s exception handling when it starts.
        "LD_PRELOAD": f"{runtime} libstdc++.so.6",
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
    }
    tests = [f"test_{file}.py::test_{name}" for file, names in TESTS.items() for name in names]
    tests.append("test_garbage.py")
    command = [sys.executable, "-m", "pytest", "-xqs", "-p", "no:cacheprovider", *tests]
    command += ["-m", "", "--backends", "avx512,avx2,baseline,wave64"]
    run = subprocess.run(command, cwd=native.TESTS, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[:6000]
