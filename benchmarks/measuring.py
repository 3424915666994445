"""Time and memory, and the toy sizes of `--quick`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

#: Read here, and not passed down, since sizes are constants of the suites.
QUICK = "--quick" in sys.argv
ROOT = Path(__file__).absolute().parents[1]
ICL = Path(sys.executable).with_name("icl")
#: A child's peak memory starts at its parent's size, so this small process starts the command.
_WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def size(full, quick):
    return quick if QUICK else full


def timed(function, *arguments, clock=time.perf_counter):
    """Returns the function's result, and the seconds that it took."""
    start = clock()
    return function(*arguments), clock() - start


def median_seconds(contenders, repeats, clock=time.perf_counter):
    """The median time of each function after a warm-up. They take turns, so that a drift hits all alike."""
    times = {name: [] for name in contenders}
    for _ in range(size(repeats, 1) + 1):
        for name, function in contenders.items():
            times[name].append(timed(function, clock=clock)[1])
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def print_ratios(seconds):
    """Each ratio is to the first entry."""
    floor = next(iter(seconds.values()))
    for name, value in seconds.items():
        print(f"  {name:42} {value * 1000:9.1f} ms  {value / floor:6.2f} x")


def run_command(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{done.args} failed:\n{done.stderr}")
    return done.stdout


def command(*words, **options):
    """A contender that runs in a fresh process."""
    return partial(run_command, *words, **options)


def seconds_and_megabytes(*words):
    """The wall time and the peak memory of a command."""
    return tuple(map(float, run_command(sys.executable, "-c", _WATCHER, *words).split()))


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@contextmanager
def empty_cache():
    with scratch() as folder, patch.dict(os.environ, ICL_CACHE=str(folder)):
        yield folder
