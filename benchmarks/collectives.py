"""Reads from a compiled program what its devices exchange."""

import math
import re
from typing import NamedTuple

_KINDS = "all-gather|all-reduce|all-to-all|reduce-scatter|collective-permute|collective-broadcast"


class Collective(NamedTuple):
    kind: str
    size: int  # the bytes of its result on one device

    def received(self, devices):
        """The bytes that reach a device if all take part. A reduction is counted as a ring's."""
        others = (devices - 1) / devices
        factors = {
            "all-gather": others,
            "all-to-all": others,
            "all-reduce": 2 * others,
            "reduce-scatter": devices - 1,
        }
        return round(self.size * factors.get(self.kind, 1))


def collectives(compiled):
    """Those of a program that was compiled for CPU devices."""
    found = []
    for result, kind in re.findall(rf"^[^=]+ = (.*?) ({_KINDS})\(", compiled.as_text(), re.M):
        arrays = re.findall(r"[a-z](\d+)\[([\d,]*)\]", result)
        sizes = [
            int(bits) // 8 * math.prod(map(int, re.findall(r"\d+", shape)))
            for bits, shape in arrays
        ]
        found.append(Collective(kind, sum(sizes)))
    return found
