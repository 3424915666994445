"""PromptAL's picks from a trained DistilRoBERTa, against the paper's equations 5 to 9 written as loops."""

import math
import tempfile

import numpy as np
from pipelines import DATA, MINILM

import icl
from icl.selection.clusters import k_means
from icl.selection.promptal import PromptAL


def papers_picks(probabilities, features, labelled_features, clusters):
    classes = range(len(probabilities[0]))
    support = set()
    for y in classes:
        support |= set(sorted(range(len(probabilities)), key=lambda x, y=y: -probabilities[x][y])[:100])
    prior = [sum(probabilities[x][y] for x in support) / len(support) for y in classes]  # (5)

    def joint_score(x):
        ratios = [probabilities[x][y] / prior[y] for y in classes]
        calibrated = [ratio / sum(ratios) for ratio in ratios]  # (6)
        uncertainty = -sum(p * math.log(p) for p in calibrated if p)  # (7)
        distance = sum(sorted(math.dist(features[x], other) for other in labelled_features)[:10]) / 10  # (8)
        return 0.9 * uncertainty + 0.1 * distance  # (9)

    return [max(cluster, key=joint_score) for cluster in clusters]


class Checked(PromptAL):
    def choose(self, candidates, labelled, size, rng):
        # Each gets a generator in the same state, and so the same clusters.
        raw_sum = PromptAL(scale=False).choose(candidates, labelled, size, np.random.default_rng(0))
        scaled = super().choose(candidates, labelled, size, np.random.default_rng(0))
        clusters = k_means(candidates.features, size, np.random.default_rng(0))
        rows = candidates.probabilities.tolist(), candidates.features.tolist(), labelled.features.tolist()
        expected = papers_picks(*rows, clusters)
        print(
            f"With {len(labelled.indices)} labels, "
            f"the equations give {sum(raw_sum == expected)} of the {size} "
            f"picks of `scale: false`, and {sum(scaled == expected)} of the default's."
        )
        return super().choose(candidates, labelled, size, rng)


if __name__ == "__main__":
    study = {
        "task": "trec",
        "data": {split: str(DATA / "trec" / f"{split}.jsonl.gz") for split in ("train", "test")},
        "embedder": MINILM,
        "pool_size": 500,
        "test_size": 200,
        "methods": [Checked()],
        "budgets": [96],
        "seeds": [0],
        "models": [{"model": "promptal:distilbert/distilroberta-base", "mixed_precision": True}],
    }
    with tempfile.TemporaryDirectory() as folder:
        print(f"Accuracy: {icl.run(study, folder, progress=False).rows[0]['value']:.1%}")
