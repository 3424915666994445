"""The share of a GPT-2 cell's time that goes to everything but the model and the embedder."""

import time

import icl
from icl.demo import STUDY
from icl.embedding.embedder import Embedder
from icl.embedding.pool import TextPool
from icl.eval.stages.sample import sample_dataset
from icl.eval.suite import read_suite
from icl.learners.labelled_set import LabelledSet


def measure(labelled, queries, max_context):
    learner = icl.FewShot("hf:openai-community/gpt2", max_context=max_context, cache=False)
    learner.fit(labelled).predict(queries[:1])
    score, in_model = learner.engine.score, []

    def timed_score(*arguments):
        start = time.perf_counter()
        scores = score(*arguments)
        in_model.append(time.perf_counter() - start)
        return scores

    learner.engine.score = timed_score
    start = time.perf_counter()
    learner.fit(labelled).predict(queries)
    total = time.perf_counter() - start
    share = 1 - sum(in_model) / total
    print(f"context {max_context}, {len(queries)} queries, {total:.1f} s: retrieval and packing {share:.1%}")


if __name__ == "__main__":
    study = read_suite(STUDY).studies[""]
    data = sample_dataset(study, STUDY.parent)
    rows, queries = data.pools[0], data.tests["test"].queries
    pool = TextPool([row.example for row in rows], Embedder(study.embedder))
    pool.space.embed(queries)  # A study embeds its test rows once, for all cells.
    measure(LabelledSet(data.task, pool, rows[:100]), queries[:50], 256)
    measure(LabelledSet(data.task, pool, rows[:100]), queries[:15], 1024)
