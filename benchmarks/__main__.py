"""Runs some of a suite's measurements, or all of them. With no suite, it lists them."""

import argparse
import inspect
import os
import sys
import traceback
import warnings
from pathlib import Path

import icl
from benchmarks.registry import SUITES, find_measurement

#: A measurement takes those that it has as parameters.
OPTIONS = "only", "server", "released"


def make_parser():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, allow_abbrev=False)
    parser.add_argument("suite", nargs="?", choices=SUITES, metavar="SUITE")
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--quick", action="store_true", help="toy sizes, which only check the code")
    parser.add_argument("--only", nargs="+", help="the sets, methods, tasks, models or embedders to measure")
    parser.add_argument("--server", nargs=2, metavar=("URL", "MODEL"), help="a server that you have started")
    parser.add_argument("--released", type=Path, metavar="PATH", help="a checkout of another version")
    return parser


def print_listing():
    for suite, measurements in SUITES.items():
        print(f"\n{suite}")
        for name, description in measurements.items():
            print(f"  {name:22} {description}")


def choose(parser, arguments):
    """Returns each measurement to run, with its options."""
    known = SUITES[arguments.suite]
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"{arguments.suite} has no {unknown[0]!r}. It has: {', '.join(known)}.")
    given = {key: value for key in OPTIONS if (value := getattr(arguments, key))}
    chosen = {}
    for name in arguments.names or known:
        function = find_measurement(arguments.suite, name)
        parameters = inspect.signature(function).parameters
        if "server" not in parameters or "server" in given:
            chosen[name] = function, {key: value for key, value in given.items() if key in parameters}
        elif arguments.names:
            parser.error(f"{name} needs --server URL MODEL.")
        else:
            print(f"{name} is left out, since it needs --server.")
    if unused := given.keys() - {key for _, options in chosen.values() for key in options}:
        parser.error(f"None of these measurements takes --{min(unused)}.")
    return chosen


def main():
    parser = make_parser()
    arguments = parser.parse_intermixed_args()
    if not arguments.suite:
        parser.print_help()
        print_listing()
        return
    # The libraries read these when they are imported.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if arguments.suite == "gpu":
        os.environ["HF_HUB_OFFLINE"] = "1"
    warnings.simplefilter("ignore", icl.Notice)
    sys.stdout.reconfigure(line_buffering=True)
    failed = []
    for name, (function, options) in choose(parser, arguments).items():
        print(f"\n# {arguments.suite} {name}", *["(toy sizes: these figures mean nothing)"] * arguments.quick)
        try:
            function(**options)
        except Exception:
            # A suite can take hours, so the rest still runs.
            traceback.print_exc()
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
