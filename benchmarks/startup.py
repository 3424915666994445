"""`icl --help` against a bare Python that imports Typer."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from timing import median_seconds, print_ratios

COMMANDS = {
    "python -c 'import typer'": [sys.executable, "-c", "import typer"],
    "icl --help": [Path(sys.executable).with_name("icl"), "--help"],
}

if __name__ == "__main__":
    start = partial(subprocess.run, check=True, capture_output=True)
    contenders = {name: partial(start, command) for name, command in COMMANDS.items()}
    print_ratios(median_seconds(contenders, 15), "python -c 'import typer'")
