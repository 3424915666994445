"""100 picks from 3,000 x 768 with nothing cached, against a matrix product and against apricot."""

import numpy as np
from apricot import FacilityLocationSelection
from timing import median_seconds, print_ratios

import icl


def cosines(vectors):
    centred = vectors - vectors.mean(axis=0)
    unit = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    return unit @ unit.T


def apricot_picks(vectors):
    # Its own "cosine" squares the similarities. Adding 1 gives our objective, with coverage from 0.
    selector = FacilityLocationSelection(100, metric="precomputed", optimizer="lazy")
    return selector.fit((cosines(vectors) + 1).astype(np.float64)).ranking


def measure(vectors):
    other = vectors.copy()
    contenders = {
        "x @ x.T (symmetric, so half the work)": lambda: vectors @ vectors.T,
        "x @ y.T": lambda: vectors @ other.T,
        "fast-votek": lambda: icl.select(vectors, 100, "fast-votek"),
    }
    print_ratios(median_seconds(contenders, 21), next(iter(contenders)))
    contenders = {"mfl": lambda: icl.select(vectors, 100, "mfl"), "apricot": lambda: apricot_picks(vectors)}
    print_ratios(median_seconds(contenders, 3), "mfl")
    for name, picks in contenders.items():
        print(f"  mean coverage by {name}: {cosines(vectors)[picks()].max(axis=0).mean():.6f}")


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((3000, 768), dtype=np.float32)
    print("30 clusters")
    measure(rng.standard_normal((30, 768), dtype=np.float32)[rng.integers(0, 30, 3000)] + 1.5 * noise)
    print("No clusters")
    measure(noise)
