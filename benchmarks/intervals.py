"""How often the paired interval and verdict are right: the tests' simulation, with more trials."""

import sys
from pathlib import Path
from statistics import mean

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from replicate_simulation import Design, coverage, coverage_over_tasks
from test_statistics import trials

STUDIES, SUITES = 10_000, 4000


def replicates():
    designs = {
        "30 replicates of 20 rows": Design(30, 20),
        "30 of 20 rows, in units of 5": Design(30, 20, rows_per_unit=5),
        "5 of 120 rows": Design(5, 120),
        "5 of 20 rows": Design(5, 20),
    }
    for name, design in designs.items():
        shares = [f"{coverage(design, STUDIES, pick_sd=spread):.1%}" for spread in (0, 0.07)]
        print(f"{name}: covered {shares[0]} if the picks do not matter, {shares[1]} if they vary by 7")
    for name in "30 replicates of 20 rows", "5 of 120 rows":
        these, new = coverage_over_tasks(designs[name], SUITES)
        print(f"mean of 6 tasks, {name}: covered {these:.1%} for these tasks, {new:.1%} for a new task")


def seeds():
    for spread in 0, 0.02, 0.04, 0.08:
        equal, gain = (trials(gap, 2000, seed_sd=spread) for gap in (0, 0.1))
        print(
            f"seeds vary by {100 * spread:.0f}: "
            f"covered {mean(row.low <= 0.1 <= row.high for row in gain):.1%}, "
            f"equal called different {mean(row.verdict != 'inconclusive' for row in equal):.1%}, "
            f"10 points found {mean(row.verdict == 'better' for row in gain):.1%}"
        )


if __name__ == "__main__":
    replicates()
    seeds()
