"""Wall time."""

import statistics
import time

import jax


def wall_time(call, seconds=0.04):
    """The median microseconds of a call, until its result is ready."""
    jax.block_until_ready(call())
    samples, deadline = [], time.perf_counter() + seconds
    # Three samples at least, unless they are long enough to be steady.
    while (len(samples) < 3 and sum(samples) < 0.15) or time.perf_counter() < deadline:
        start = time.perf_counter()
        result = call()
        if hasattr(result, "block_until_ready"):
            result.block_until_ready()
        else:
            jax.block_until_ready(result)
        del result  # Freeing a result is part of its cost.
        samples.append(time.perf_counter() - start)
    return statistics.median(samples) * 1e6
