"""`hybrid` with a language model: GPT's stored replies, or with the argument `real`, DistilGPT2 itself."""

import sys
import warnings

import numpy as np
from samples import draw, fit, percent_right, pick, predict, read_json, read_rows, unlabelled

import icl
from icl.tasks.loading import load_task

TASKS = {
    "banking77_llm": load_task("banking77").updated(inputs=["text"], output="label"),
    "politeness_llm": icl.Task(classes=["polite", "impolite"]),
}
LABELS = 100


class Replay(icl.Learner):
    """Gives the label that GPT gave each text. It has no probabilities."""

    def __init__(self, name):
        rows = read_json(name, "train") + read_json(name, "test")
        task = TASKS[name]
        self.replies = {task.example(row).key: task.output_type.find_class(row["llm_label"]) for row in rows}

    def fit(self, labelled):
        return _Replaying(labelled, self.replies)


class _Replaying(icl.Predictor):
    def __init__(self, labelled, replies):
        super().__init__(labelled)
        self.replies = replies

    def answer(self, queries, left_out):
        outputs = [self.replies[query.key] for query in queries]
        return [icl.Prediction(output, "ok" if output else "invalid", reply="") for output in outputs]


def measure(name, llm, seeds, test_rows):
    task = TASKS[name]
    train, test = read_rows(task, "train", name), read_rows(task, "test", name)[:test_rows]
    right, asked = {}, []
    for seed in seeds:
        pool = draw(train, min(3000, len(train) * 9 // 10), seed)
        start = unlabelled(task, pool, seed)
        labels = pick("adaptive", start, pool, LABELS)
        predictors = {
            "language model": fit(llm, start, labels),
            "embeddings": fit("hybrid", start, labels),
            "both": fit("hybrid", start, labels, llm=llm),
            "half": fit("hybrid", start, labels, llm=llm, llm_share=0.5),
        }
        for setting, predictor in predictors.items():
            predictions = predict(predictor, test)
            right.setdefault(setting, []).append(percent_right(predictions, test))
        asked.append(np.mean([one.reply is not None or one.prompt is not None for one in predictions]))
    by_row = {setting: np.mean(trials, axis=0) for setting, trials in right.items()}
    better = max(by_row["language model"], by_row["embeddings"], key=np.mean)
    print(f"{name}: llm_share=0.5 asked about {np.mean(asked):.0%} of {len(test)} rows")
    for setting, rows in by_row.items():
        gap, margin = (rows - better).mean(), 1.96 * (rows - better).std(ddof=1) / len(rows) ** 0.5
        print(
            f"  {setting}: {rows.mean():.1f}, {gap:+.1f} ({gap - margin:+.1f} to {gap + margin:+.1f})",
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", icl.Notice)
    for name in TASKS:
        if "real" in sys.argv:
            measure(name, icl.FewShot("hf:distilbert/distilgpt2", max_context=160), [0], 200)
        else:
            measure(name, Replay(name), range(3), 1500)
