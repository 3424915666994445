"""Peak memory of `icl predict --model knn` on 100,000 rows, over that on 10,000."""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from memory import peak_megabytes
from messages import labelled_bank, write_messages


def make_bank(folder):
    return labelled_bank(folder, 200).path


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder, peaks = Path(name), []
        # Apart, because a child's peak starts at its parent's size.
        with ProcessPoolExecutor(1) as apart:
            bank = apart.submit(make_bank, folder).result()
        for rows in 10_000, 100_000:
            queries = write_messages(folder / "queries.csv", rows)
            command = "-m", "icl", "predict", bank, queries, "--model", "knn", "-o", folder / "out.csv"
            peaks.append(peak_megabytes(sys.executable, *command))
            print(f"{rows:7,} rows: {peaks[-1]:.0f} MB, {peaks[-1] / peaks[0]:.2f} x")
