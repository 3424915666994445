"""How often the paired interval and verdict are right: the tests' simulation, with more trials."""

import sys
from pathlib import Path
from statistics import mean

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from test_statistics import trials

if __name__ == "__main__":
    for spread in 0, 0.02, 0.04, 0.08:
        equal, gain = (trials(gap, 2000, seed_sd=spread) for gap in (0, 0.1))
        print(
            f"seeds vary by {100 * spread:.0f}: "
            f"covered {mean(row.low <= 0.1 <= row.high for row in gain):.1%}, "
            f"equal called different {mean(row.verdict != 'inconclusive' for row in equal):.1%}, "
            f"10 points found {mean(row.verdict == 'better' for row in gain):.1%}"
        )
