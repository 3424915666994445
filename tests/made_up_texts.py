"""Texts of two classes, which even a bag of hashed words mostly tells apart."""

import numpy as np

WORDS = {
    "spam": ["win", "prize", "cash", "free", "claim", "offer"],
    "ham": ["lunch", "home", "later", "meeting", "call", "sorry"],
}
GOLD = {}


def texts(spam, ham, seed=0):
    """A word in six is from the other class."""
    rng, made = np.random.default_rng(seed), []
    for label in rng.permutation(["spam"] * spam + ["ham"] * ham).tolist():
        other = "ham" if label == "spam" else "spam"
        words = [rng.choice(WORDS[other if rng.random() < 1 / 6 else label]) for _ in range(5)]
        made.append(f"{' '.join(words)} n{rng.integers(10**9)}")
        GOLD[made[-1]] = label
    return made
