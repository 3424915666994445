"""Timing for ratios within one run."""

import statistics
import time


def median_seconds(contenders, repeats):
    """The median time of each function. They take turns, so that a drift in speed hits all alike."""
    times = {name: [] for name in contenders}
    for _ in range(repeats + 1):
        for name, function in contenders.items():
            start = time.perf_counter()
            function()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def print_ratios(seconds, baseline):
    for name, value in seconds.items():
        print(f"  {name:42} {value * 1000:9.1f} ms  {value / seconds[baseline]:6.2f} x")
