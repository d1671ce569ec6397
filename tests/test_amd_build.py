"""What the ROCm module holds, read from its code objects. It cannot run without an AMD GPU."""

import collections
import functools
import importlib.util
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from native import FFI

import jax_sparse_rocm as jsr
from jax_sparse_rocm._base.code_objects import can_run

# CI names the architectures that it built, and then nothing here may skip.
REQUIRED = os.environ.get("JSR_TEST_AMD_ARCHS")


def get_row(target):
    """The table's row for a processor, or for the first that a generic target covers."""
    return next(
        row for name, row in jsr.arch.TABLE.items() if name[:3] == "gfx" and can_run(target, name)
    )


def tool(name, *args):
    path = shutil.which(f"{name}-22") or shutil.which(name)
    if not path and not REQUIRED:
        pytest.skip(f"{name} is not installed")
    return subprocess.run(
        [path, *map(str, args)], capture_output=True, text=True, check=True
    ).stdout


@pytest.fixture(scope="module")
def module():
    spec = importlib.util.find_spec("jax_sparse_rocm._rocm")
    if not spec and not REQUIRED:
        pytest.skip("the ROCm module was not built; install with JSR_ROCM=ON")
    return Path(spec.origin)


@pytest.fixture(scope="module")
def code_objects(module, tmp_path_factory):
    """The files of each architecture, one for each source, cut out of clang's offload bundles."""
    data, folder, found = module.read_bytes(), tmp_path_factory.mktemp("amd"), {}
    for bundle in re.finditer(b"__CLANG_OFFLOAD_BUNDLE__", data):
        at = bundle.end() + 8
        for _ in range(struct.unpack_from("<Q", data, bundle.end())[0]):
            offset, size, length = struct.unpack_from("<3Q", data, at)
            arch = data[at + 24 : at + 24 + length].decode().partition("--")[2]
            at += 24 + length
            if arch.startswith("gfx"):
                path = folder / f"{arch}-{bundle.start()}.co"
                path.write_bytes(data[bundle.start() + offset :][:size])
                found.setdefault(arch, []).append(path)
    assert found
    assert not REQUIRED or set(found) == set(REQUIRED.split(","))
    return found


@functools.cache
def disassembly(path):
    """The instructions of each kernel, by its demangled name."""
    parts = re.split(r"^[0-9a-f]+ <(.*)>:$", tool("llvm-objdump", "-dC", path), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


@functools.cache
def resources(path):
    """The numbers in each kernel's metadata, by its mangled name."""
    kernels = tool("llvm-readelf", "--notes", path).split("\n  - ")[1:]
    return {
        name[1]: {key: int(value) for key, value in re.findall(r"\.(\w+): +(\d+)$", text, re.M)}
        for text in kernels
        if (name := re.search(r"^    \.name: +(\S+)", text, re.M))
    }


def kernels_of(paths, read, pattern=""):
    found = {k: v for path in paths for k, v in read(path).items() if re.search(pattern, k)}
    assert found, pattern
    return found


def test_the_module_names_the_architectures_that_it_holds(module, code_objects):
    listed = re.search(rb"\0(gfx[\w:+-]+(?:,gfx[\w:+-]+)*)\0", module.read_bytes())[1]
    assert set(listed.decode().split(",")) == set(code_objects)


def test_no_kernel_spills_or_uses_scratch(code_objects):
    for arch, paths in code_objects.items():
        kernels = kernels_of(paths, resources)
        assert 50 < len(kernels) <= 250
        for name, own in kernels.items():
            keys = ("sgpr_spill_count", "vgpr_spill_count", "private_segment_fixed_size")
            assert [own[key] for key in keys] == [0] * 3, (arch, name)
            assert own["wavefront_size"] == get_row(arch).wave_size


def test_the_entry_kernels_leave_room_for_the_threads_that_launches_count_on(code_objects):
    """1,024 on a compute unit are four waves of 64 on a SIMD's 512 registers."""
    for arch in code_objects.keys() & {"gfx90a", "gfx942", "gfx950"}:
        for name, own in kernels_of(code_objects[arch], resources, "(spmm|sddmm)_kernel").items():
            assert own["vgpr_count"] <= 128, (arch, name)


def test_the_feature_kernel_tells_the_host_what_the_table_says(code_objects):
    for arch, paths in code_objects.items():
        (own,) = kernels_of(paths, resources, "feature_kernel").values()
        multipass = get_row(arch).supports("bf16_multipass")
        assert own["group_segment_fixed_size"] == 16 * (1 + multipass), arch


WIDE_LOAD, LOAD_WAIT = r"global_load_(?:dwordx4|b128)", r"vmcnt|s_wait_loadcnt"


@pytest.mark.parametrize(
    "kernel",
    [
        "::spmm_kernel<.*<float, float, 4, 8,",
        "sddmm_kernel<.*<float, float, 4, 4,",
        "row_dots_kernel<.*<float,",
    ],
)
def test_the_main_kernels_have_several_wide_loads_in_flight(code_objects, kernel):
    for arch, paths in code_objects.items():
        for name, text in kernels_of(paths, disassembly, kernel).items():
            # For gfx1250, clang 22 waits after each entry's two strips; see docs/amd.md.
            is_serialized = arch == "gfx1250" and re.search(r"row_dots_kernel.* 8, 2>", name)
            load_count = max(len(re.findall(WIDE_LOAD, x)) for x in re.split(LOAD_WAIT, text))
            assert load_count >= (2 if is_serialized else 4), (arch, name)


def test_a_tiles_loads_stay_in_flight_while_it_multiplies(code_objects):
    for arch in code_objects.keys() & {"gfx90a", "gfx942", "gfx950"}:
        tiles = kernels_of(code_objects[arch], disassembly, r"DenseProduct<unsigned short.*Spmm")
        for name, text in tiles.items():
            before_multiplying = re.split(LOAD_WAIT, text.partition("v_mfma")[0])[-1]
            assert re.search(WIDE_LOAD, before_multiplying), (arch, name)


def matrix_instructions(text):
    """How often each appears, as (unit, operand type)."""
    found = re.findall(r"v_(mfma|smfmac|wmma)_\w+?_\d+x\d+x\d+_?(x?f32|b?f16|iu?8)", text)
    return collections.Counter((unit, kind.replace("iu", "i")) for unit, kind in found)


def expected_instructions(row, product, stored):
    if not row.supports("matrix_unit"):
        return set()
    unit = row.matrix_unit.lower()
    # RDNA 4 has a sparse instruction, which the kernels do not use.
    if product == "PrunedProduct" and unit == "mfma" and row.supports("sparse_matrix"):
        unit = "smfmac"
    kinds = {
        "signed char": {"i8": True},
        # MI200 flushes subnormals, and MI100 may, so they widen float16.
        "unsigned short": {"f16": True, "bf16": True, "f32": row.name in ("gfx908", "gfx90a")},
        "float": {
            "bf16": True,
            # The kernels do not use gfx1250's float32 instruction.
            "f32": row.supports("f32_matrix") and unit == "mfma",
            "xf32": row.supports("tf32_matrix"),
        },
    }[stored]
    # MI100's bfloat16 instruction is too shallow.
    kinds["bf16"] = "bf16" in kinds and row.name != "gfx908"
    return {(unit, kind) for kind, used in kinds.items() if used}


def test_the_tile_kernels_hold_the_matrix_instructions_of_the_table(code_objects):
    for arch, paths in code_objects.items():
        row = get_row(arch)
        for name, text in kernels_of(paths, disassembly, "tile_kernel").items():
            product, stored = re.search(r"(\w+Product)<([\w ]+)", name).groups()
            stored = "unsigned short" if product == "EntryProduct" else stored
            used = matrix_instructions(text)
            rows, cols, _, waves = map(
                int, re.search(r"Shape<(\d+), (\d+), (\d+), (\d+)", name).groups()
            )
            if rows * cols > 64 * waves * row.wave_size:  # It is never launched.
                assert not used, (arch, name)
                continue
            assert set(used) == expected_instructions(row, product, stored), (arch, name)
            if stored == "float" and arch != "gfx908":
                # One pass takes at most 16 instructions, and the algorithms have 1 + 3 + 6 + 9.
                passes = sum(count for (_, kind), count in used.items() if kind == "bf16")
                assert (passes >= 19) == row.supports("bf16_multipass"), (arch, name)


def test_it_needs_only_the_hip_runtime(module):
    undefined = tool("llvm-nm", "-Du", module)
    declared = re.findall(r" (hip\w+)\(", (FFI / "gpu/arch/hip_runtime.h").read_text())
    assert set(re.findall(r" (hip\w+)", undefined)) == set(declared)
    assert not re.search(r"roc|sparse|blas", undefined)
    assert "amdhip" not in tool("llvm-readelf", "-d", module)
