"""Selects the compiler and the architectures of one GPU module, and prints them for CMake as JSON.

It runs inside pip's build environment, and so uses the standard library only.
"""

import abc
import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

FFI_DIRECTORY = Path(__file__).resolve().parents[2]
# A small kernel source that includes the whole arch layer.
PROBE_SOURCE = FFI_DIRECTORY / "gpu/join_spans.hip"
# pip isolates a build through these. They would hide the user's packages from the query for
# site-packages, and a pip-installed compiler's module from its console script.
ISOLATION_VARIABLES = ("PYTHONPATH", "PYTHONNOUSERSITE")


def run_command(*command: str | Path) -> subprocess.CompletedProcess[str]:
    environment = {k: v for k, v in os.environ.items() if k not in ISOLATION_VARIABLES}
    try:
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))


def find_site_packages() -> list[Path]:
    """The import path of the environment that the package is being installed into."""
    # uv builds with an interpreter of its own, so the active environment is queried too.
    prefixes = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    interpreters = [sys.executable, *(f"{prefix}/bin/python" for prefix in prefixes)]
    query = "import sys; print(*sys.path, sep='\\n')"
    lines = [x for path in interpreters for x in run_command(path, "-Pc", query).stdout.split("\n")]
    return [Path(line) for line in dict.fromkeys(lines) if line]


class Vendor(abc.ABC):
    """What differs between the builds for ROCm and for CUDA."""

    name: str
    device_file: str
    default_architectures: tuple[str, ...]
    advice: str  # for a machine with no usable compiler

    def __init__(self, site_packages: Sequence[Path], root: Path = Path("/")) -> None:
        self.site_packages, self.root = site_packages, root

    def find_in_packages(self, pattern: str) -> list[Path]:
        return [x for path in self.site_packages for x in sorted(path.glob(pattern), reverse=True)]

    def is_present(self) -> bool:
        """Whether there is a driver or JAX's plugin. WSL and image builds have no device file."""
        plugins = self.find_in_packages(f"jax_{self.name}*_plugin*")
        return (self.root / self.device_file).exists() or bool(plugins)

    @abc.abstractmethod
    def list_compilers(self) -> Iterator[str | Path]:
        """Paths and command names, the preferred first. They need not exist."""

    @abc.abstractmethod
    def detect_architectures(self) -> list[str]:
        """Those of the GPUs in this machine."""

    @abc.abstractmethod
    def make_flags(self, architectures: Sequence[str]) -> list[str]: ...

    def expand_keyword(self, architecture: str, compiler: Path) -> list[str]:
        return [architecture]

    def find_libraries(self, compiler: Path) -> list[str]:
        """What the module links to."""
        return []


class Rocm(Vendor):
    name, device_file = "rocm", "dev/kfd"
    default_architectures = (
        *("gfx908", "gfx90a", "gfx942", "gfx950", "gfx1250"),
        *("gfx10-1-generic", "gfx10-3-generic", "gfx11-generic", "gfx12-generic"),
    )
    advice = "Install jax[rocm], ROCm, or clang 22 with lld, or set JSR_HIP_COMPILER."

    def list_compilers(self) -> Iterator[str | Path]:
        if directory := os.environ.get("ROCM_PATH"):
            yield Path(directory, "llvm/bin/amdclang++")
        yield from self.find_in_packages("_rocm_sdk_core*/lib/llvm/bin/amdclang++")
        yield Path(sys.executable).with_name("amdclang++")
        yield from ("amdclang++", self.root / "opt/rocm/llvm/bin/amdclang++")
        yield from ("clang++-22", "clang++")

    def detect_architectures(self) -> list[str]:
        if not (self.root / self.device_file).exists():
            return []
        versions = []
        for path in sorted(self.root.glob("sys/class/kfd/kfd/topology/nodes/*/properties")):
            try:
                found = re.search(r"^gfx_target_version (\d+)", path.read_text(), re.MULTILINE)
            except OSError:  # A container may not read the nodes of the GPUs that it lacks.
                continue
            if found and (number := int(found[1])):  # A CPU's node has 0.
                versions.append((number // 10000, number // 100 % 100, number % 100))
        # With this variable the runtime reports another architecture than the driver does.
        override = os.environ.get("HSA_OVERRIDE_GFX_VERSION", "")
        if versions and (found := re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", override)):
            versions.append((int(found[1]), int(found[2]), int(found[3])))
        return [f"gfx{major}{minor:x}{stepping:x}" for major, minor, stepping in versions]

    def make_flags(self, architectures: Sequence[str]) -> list[str]:
        # Generic targets need code object version 6.
        version = 6 if any("generic" in name for name in architectures) else 5
        return [
            *("-x", "hip", "-std=c++17", "-O3", "-fwrapv", "-fPIC", "-fvisibility=hidden", "-Wall"),
            *("-nogpuinc", "-nogpulib", f"-mcode-object-version={version}"),
            # Hoisting the epilogue's constants out of the loops would spill scalar registers.
            *("-mllvm", "-disable-machine-licm"),
            *(f"--offload-arch={name}" for name in architectures),
        ]


class Cuda(Vendor):
    name, device_file = "cuda", "dev/nvidiactl"
    default_architectures = ("80-real", "90a-real", "100-real", "120-real", "90-virtual")
    advice = "Install jax[cuda13] or the CUDA toolkit, or set JSR_NVCC."

    def list_compilers(self) -> Iterator[str | Path]:
        if directory := os.environ.get("CUDA_HOME"):
            yield Path(directory, "bin/nvcc")
        yield from self.find_in_packages("nvidia/cu*/bin/nvcc")
        yield from ("nvcc", self.root / "usr/local/cuda/bin/nvcc")

    def detect_architectures(self) -> list[str]:
        query = run_command("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
        found = re.findall(r"^(\d+)\.(\d)$", query.stdout, re.MULTILINE)
        versions = [int(major + minor) for major, minor in found]
        names = ["90a-real" if version == 90 else f"{version}-real" for version in versions]
        # PTX serves a GPU that is newer than the compiler.
        return names + ["90-virtual"] * any(version > 90 for version in versions)

    def expand_keyword(self, architecture: str, compiler: Path) -> list[str]:
        """Resolves the keywords of CMAKE_CUDA_ARCHITECTURES."""
        if architecture == "native":
            return self.detect_architectures()
        if architecture not in ("all", "all-major"):
            return [architecture]
        versions = re.findall(r"sm_(\d+)$", run_command(compiler, "--list-gpu-code").stdout, re.M)
        step = 1 if architecture == "all" else 10
        return [f"{x}-real" for x in versions if int(x) >= 80 and int(x) % step == 0] + [
            "90-virtual"
        ]

    def make_flags(self, architectures: Sequence[str]) -> list[str]:
        flags = ["-x", "cu", "-std=c++17", "-O3", "--threads=0"]
        flags.append("-Xcompiler=-fPIC,-fvisibility=hidden")
        for architecture in architectures:
            version, _, kind = architecture.partition("-")
            prefixes = {"real": ["sm"], "virtual": ["compute"]}.get(kind, ["sm", "compute"])
            flags += [f"-gencode=arch=compute_{version},code={x}_{version}" for x in prefixes]
        return flags

    def find_libraries(self, compiler: Path) -> list[str]:
        # `compiler` may be a wrapper script, so nvcc itself is asked where its toolkit lies.
        steps = run_command(compiler, "--dryrun", "-x", "cu", "-c", PROBE_SOURCE).stderr
        toolkits = [Path(x) for x in re.findall(r"^#\$ TOP=(.*)$", steps, re.MULTILINE)]
        found = [x for toolkit in toolkits for x in toolkit.glob("lib*/libcudart_static.a")]
        return [str(found[0].resolve()) if found else "cudart_static", "dl", "rt", "pthread"]


def find_compile_error(vendor: Vendor, compiler: Path, architectures: Sequence[str]) -> str | None:
    """Compiles PROBE_SOURCE, and returns the diagnostic if that fails."""
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "probe.o")
        flags = (*vendor.make_flags(architectures), "-I", FFI_DIRECTORY)
        result = run_command(compiler, *flags, "-c", PROBE_SOURCE, "-o", output)
        if result.returncode == 0 and output.exists():
            return None
    lines = result.stderr.strip().splitlines() or [f"exit status {result.returncode}, no output"]
    return next((line for line in lines if re.search("error|fatal", line, re.I)), lines[-1])


def configure_module(
    vendor: Vendor, mode: str, architectures: str = "", compiler: str = ""
) -> dict[str, Any]:
    """The build settings, with a `message` on whatever cannot be built.

    `mode` is ON, OFF or AUTO. `architectures` and `compiler` are the user's, or empty. The result
    has no `compiler` if there is to be no module.
    """
    if mode == "OFF" or (mode == "AUTO" and not vendor.is_present()):
        return {"message": ""}
    requested = re.findall(r"[^,;\s]+", architectures)
    # ON is how a wheel for distribution is built, so it ignores this machine's GPUs.
    detected = vendor.detect_architectures() if mode == "AUTO" and not requested else []
    candidates = [compiler] if compiler else vendor.list_compilers()
    paths = [Path(found) for x in candidates if (found := shutil.which(x))]
    best: dict[str, Any] = {}
    errors = [] if paths else [f"{compiler or 'a compiler'} was not found"]
    for path in dict.fromkeys(paths):
        names = [name for each in requested for name in vendor.expand_keyword(each, path)]
        names = list(dict.fromkeys(names or detected or vendor.default_architectures))
        failures = {}
        if find_compile_error(vendor, path, names):
            failures = {x: error for x in names if (error := find_compile_error(vendor, path, [x]))}
        supported = [name for name in names if name not in failures]
        if failures:
            errors.append(
                f"{path} fails for {', '.join(failures)}: {next(iter(failures.values()))}"
            )
        if len(supported) > len(best.get("architectures", ())) and not (requested and failures):
            best = {
                "compiler": str(path),
                "architectures": supported,
                "flags": vendor.make_flags(supported),
                "libraries": vendor.find_libraries(path),
            }
        if not failures:
            return best | {"message": ""}
    return best | {"message": "\n".join([*errors, vendor.advice])}


def main() -> None:
    vendors = {vendor.name: vendor for vendor in (Rocm, Cuda)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vendor", choices=vendors)
    parser.add_argument("mode", choices=("ON", "OFF", "AUTO"))
    parser.add_argument("--architectures", default="")
    parser.add_argument("--compiler", default="")
    args = parser.parse_args()
    vendor = vendors[args.vendor](find_site_packages())
    print(json.dumps(configure_module(vendor, args.mode, args.architectures, args.compiler)))


if __name__ == "__main__":
    main()
