"""Peak memory of sampling a study from generated WILDS folders of the true size. It needs 8 GB of disk."""

import csv
import json
import random
import sys
import tempfile
import time
from pathlib import Path

from memory import peak_megabytes

IDENTITIES = ["male", "female", "LGBTQ", "christian", "muslim", "other_religions", "black", "white"]
COMMENTS = {"train": 269_038, "val": 45_180, "test": 133_782}
# By split number. The rest of the ten million rows are in no labelled split.
REVIEWS = {0: 245_502, 1: 100_050, 2: 46_950, 3: 100_050, 4: 46_950, -1: 9_577_445}
LOAD = """
import sys, pathlib, icl.eval.runner
from icl.eval.stages.sample import sample_dataset
from icl.eval.suite import read_suite
path = pathlib.Path(sys.argv[1])
sample_dataset(read_suite(path).studies[""], path.parent)
"""


def shuffled(counts):
    splits = [split for split, count in counts.items() for _ in range(count)]
    random.Random(0).shuffle(splits)
    return splits


def write_comments(folder):
    rng, text = random.Random(0), 'So, "they" said.\nThen ' + "word " * 64
    with (folder / "all_data_with_identities.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["", "comment_text", "split", "toxicity", *IDENTITIES])
        for n, split in enumerate(shuffled(COMMENTS)):
            writer.writerow(
                [n, f"{text}{n}", split, rng.random() ** 6, *(float(rng.random() < 0.06) for _ in IDENTITIES)]
            )


def write_reviews(folder):
    (folder / "splits").mkdir()
    text = 'So, ""it"" came.\nThen ' + "word " * 130
    with (folder / "reviews.csv").open("w") as reviews, (folder / "splits/user.csv").open("w") as splits:
        reviews.write('"reviewerID","reviewText","category","overall"\n')
        splits.write("split\n")
        for n, split in enumerate(shuffled(REVIEWS)):
            reviews.write(f'"A{n % 1334}","{text}{n}","Books",{n % 5 + 1}.0\n')
            splits.write(f"{split}\n")


def measure(folder, title, **study):
    (path := folder / "study.yaml").write_text(json.dumps({"models": ["knn"], **study}))
    start = time.perf_counter()
    peak = peak_megabytes(sys.executable, "-c", LOAD, path)
    print(f"{title}: {peak:.0f} MB, {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    official = {"train": "wilds:.", "test": "wilds:."}
    with tempfile.TemporaryDirectory() as name:
        write_comments(folder := Path(name))
        measure(folder, "CivilComments, official split", task="civilcomments", data=official)
        measure(
            folder,
            "CivilComments, by identities",
            task="civilcomments",
            data=official,
            shift={"by": "identities"},
        )
    with tempfile.TemporaryDirectory() as name:
        write_reviews(folder := Path(name))
        measure(folder, "Amazon, official split", task="amazon", data=official)
