"""Do `calibrate` and `blend` harm a model that is far better than the neighbours' vote?

The model is simulated: its logits are Gaussian noise, with the true class raised. Training rows only.
"""

import gzip
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np

import icl
from icl.core.hashing import generator
from icl.tasks.loading import load_task

DATA = Path(__file__).parent / "data"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
#: How far the true class is raised, for an accuracy of 82% to 86%.
MARGINS = {"trec": 2.35, "sst5": 2.25, "banking77": 3.55}
#: At 1 the probabilities are calibrated. Chat models tend to be surer, and means over long labels flatter.
SHARPNESS = [3, 1, 1 / 3]
POOL, QUERIES = 1000, 1000
SETTINGS = {
    "plain": {"calibrate": False, "blend": 0},
    "calibrate": {"blend": 0},
    "blend": {"calibrate": False},
    "default": {},
    "blend 0.5": {"blend": 0.5},
}


class Remembering:
    """A bank caches no queries, and these are asked many times over."""

    def __init__(self):
        from sentence_transformers import SentenceTransformer

        self.model, self.known = SentenceTransformer(MINILM), {}

    def encode(self, texts):
        if new := [text for text in texts if text not in self.known]:
            self.known.update(zip(new, self.model.encode(new), strict=True))
        return [self.known[text] for text in texts]


class Simulated(icl.Engine):
    max_context = 10**6

    def __init__(self, gold, margin, sharpness):
        self.gold, self.margin, self.sharpness = gold, margin, sharpness

    def count_tokens(self, prompt, choices=()):
        return len(prompt) + 1

    def score(self, prompts, choices):
        for prompt, own in zip(prompts, choices, strict=True):
            text = prompt.splitlines()[-2]
            evidence = generator(0, text).standard_normal(len(own))
            evidence[self.gold[text]] += self.margin
            yield [icl.ChoiceScore(logit, 1) for logit in evidence * self.margin * self.sharpness]


def accuracies(name, folder):
    task = load_task(name)
    with gzip.open(DATA / name / "train.jsonl.gz") as file:
        gold = {" ".join(row[task.inputs[0]].split()): row[task.output] for row in map(json.loads, file)}
    texts = [str(text) for text in np.random.default_rng(0).permutation(list(gold))]
    pool, queries = texts[:POOL], texts[POOL : POOL + QUERIES]
    classes = [f"class {number}" for number in range(len(task.classes))]
    wording = {"inputs": ["text"], "classes": classes, "template": "{{ text }}\nClass:"}
    bank = icl.Bank.create(folder / name, pool, task=wording, embedder=Remembering())
    for count in 18, 82:
        bank.label({one.id: classes[gold[one.text]] for one in bank.select(count).examples})
        for sharpness in SHARPNESS:
            engine, scores = Simulated(gold, MARGINS[name], sharpness), []
            for setting in SETTINGS.values():
                made = icl.FewShot(engine, max_shots=1, **setting).fit(bank).predict(queries)
                scores.append(
                    np.mean([m.output == classes[gold[q]] for m, q in zip(made, queries, strict=True)])
                )
            gains = [f"{100 * (score - scores[0]):+.1f}" for score in scores[1:]]
            title = f"{name}, {len(bank.demonstrations)} labels, sharpness {sharpness:.1f}"
            print(f"{title}: {scores[0]:.1%}", *gains, sep=", ", flush=True)


def main():
    warnings.simplefilter("ignore", icl.Notice)
    print("The accuracy of the plain model, and the points gained by:", ", ".join(list(SETTINGS)[1:]))
    with tempfile.TemporaryDirectory() as folder:
        for name in MARGINS:
            accuracies(name, Path(folder))


if __name__ == "__main__":
    main()
