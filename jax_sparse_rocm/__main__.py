"""Describes this installation, or checks its kernels on a device."""

import argparse
import collections
import importlib.metadata
import importlib.util
import platform
import re
import sys
from typing import Any

import jax

from . import arch
from ._base import native
from ._check import find_failure
from ._check_cases import cases


def _describe(device: Any) -> str:
    return f"{device} ({device.device_kind}), {arch.of(device).name}"


def _get_platform(device: Any) -> str | None:
    return next((name for name in native.PLATFORMS if device in native.devices(name)), None)


def _find_problem(device: Any) -> str | None:
    name = _get_platform(device)
    return native.find_problem(name, device) if name else f"there are none for {device.platform}"


def _backend_state(name: str) -> str:
    if not importlib.util.find_spec(f"{__package__}._{name}"):
        return f"not built; install with JSR_{name.upper()}=ON set"
    try:
        jax.devices(name)
    except RuntimeError as error:
        return f"built, but JAX has no such device: {error}"
    try:
        module = native.load(name)
    except (ImportError, OSError) as error:
        return f"built, but did not load: {error}"
    return f"loaded, for {','.join(module.levels()) if name == 'cpu' else module.architectures}"


def info(device: Any) -> int:
    """Prints versions, back ends, the device and its row of the capability table."""
    print(f"Python {platform.python_version()} on {platform.platform()}")
    installed = {(d.name, d.version) for d in importlib.metadata.distributions()}
    for name, version in sorted(installed):
        if re.match(r"jax|rocm|numpy$|scipy$", name):
            print(name, version)
    for name in native.PLATFORMS:
        print(f"{name} kernels: {_backend_state(name)}")
    row = arch.of(device)
    print(f"device: {_describe(device)}")
    if problem := _find_problem(device):
        print(f"no kernels run on it: {problem}")
    elif (name := _get_platform(device) or "cpu") != "cpu":
        compute_units, die_count = native.load(name).get_device(device.local_hardware_id)
        print(f"compute units: {compute_units}, dies: {die_count}")
    print(f"runtime: {' '.join(device.client.platform_version.split())}")
    print(f"row: {row.product}, wave size {row.wave_size}, matrix unit {row.matrix_unit}")
    for feature in arch.FEATURES:
        print(f"  {feature}: {'yes' if row.supports(feature) else row.why_not(feature)}")
    return 0


def check(device: Any, match: re.Pattern[str]) -> int:
    """Runs every kernel family and precision on small inputs, against NumPy."""
    print(f"device: {_describe(device)}")
    name, problem = _get_platform(device), _find_problem(device)
    kernels = native.kernels(name) if name and not problem else None
    if kernels is None:
        print(f"FAIL  no kernels run on this device: {problem or 'the reference is selected'}")
        return 1
    counts: collections.Counter[str] = collections.Counter()
    for case in cases():
        if not match.search(label := f"{case.name}, {case.dtype}"):
            continue
        if case.precision not in (None, "high") and (why := arch.current().why_not(case.precision)):
            verdict = "skip"
        else:
            verdict = "FAIL" if (why := find_failure(case, kernels)) else "pass"
        counts[verdict] += 1
        print(f"{verdict}  {label}" + (f": {why}" if why else ""), flush=True)
    print(f"{counts['pass']} passed, {counts['FAIL']} failed, {counts['skip']} skipped")
    return int(counts["FAIL"] > 0 or not counts)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    parsers = {f: commands.add_parser(f.__name__, help=f.__doc__) for f in (info, check)}
    for own in parsers.values():
        own.add_argument("--device", type=int, default=0, help="its place in jax.local_devices()")
    parsers[check].add_argument("--match", default="", help="a regular expression for the cases")
    args = parser.parse_args(arguments)
    devices = jax.local_devices()
    if args.device not in range(len(devices)):
        parser.error(f"--device must be from 0 to {len(devices) - 1}")
    with jax.default_device(device := devices[args.device]):
        if args.command == "info":
            return info(device)
        try:
            match = re.compile(args.match)
        except re.error as error:
            parser.error(f"--match is no regular expression: {error}")
        return check(device, match)


if __name__ == "__main__":
    sys.exit(main())
