"""The default model and picks on 18 data sets, and beside SetFit."""

import itertools
from functools import partial

import numpy as np

import icl
from benchmarks import setfit_peer, sets
from benchmarks.measuring import median_seconds, scratch, size
from benchmarks.results import over_rows, print_row, stored
from benchmarks.samples import MINILM, fit
from benchmarks.trials import BUDGETS, DRAWS, Trials
from icl.embedding.encoders import DEFAULT_EMBEDDER, MULTILINGUAL_EMBEDDER

FEW, SOME, MANY = BUDGETS
#: The method and the number of labels.
SETTINGS = [("random", 0), ("random", FEW), ("adaptive", FEW), ("random", MANY), ("adaptive", MANY)]
TUNED_DRAWS = 1
RESAMPLES = size(1000, 20)
SETFIT_SETS = size(["trec", "customer_reviews", "counterfactual", "snips"], ["trec"])
#: Tunstall et al. (2022), Table 2, with 8 and with 64 labels a class. For counterfactual it is Matthews'.
PUBLISHED = {
    "sst5": (43.6, 51.9),
    "customer_reviews": (88.5, 90.4),
    "counterfactual": (40.3, 62.0),
    "ag_news": (82.9, 88.0),
}


class Scores:
    """One set's draws of one setting."""

    def __init__(self, trials, name, model, method, budget, draws=DRAWS):
        self.name = name
        task, _, test = trials.load(name)
        results = [trials.trial(name, model, method, budget, seed) for seed in range(draws)]
        number = {label: position for position, label in enumerate(task.classes)}
        self.golds = np.array([number[row.output] for row in test])
        self.outputs = np.array([[number[output] for output in one["outputs"]] for one in results])
        self.right = self.outputs == self.golds
        self.confidences = np.array([one["probabilities"] for one in results])
        self.seconds = float(np.mean([one["seconds"] for one in results]))
        self.accuracies = 100 * self.right.mean(axis=1)

    def accuracy(self, draws=slice(None), rows=slice(None)):
        return 100 * float(self.right[draws][:, rows].mean())

    def macro_f1(self, draws=slice(None), rows=slice(None)):
        """Over the classes that the rows have or are given, as scikit-learn's is."""
        golds, count = self.golds[rows], max(self.golds.max(), self.outputs.max()) + 1
        scores = []
        for outputs in self.outputs[draws][:, rows]:
            both = np.bincount(golds, minlength=count) + np.bincount(outputs, minlength=count)
            hits = np.bincount(golds[outputs == golds], minlength=count)
            scores.append(np.mean(2 * hits[both > 0] / both[both > 0]))
        return 100 * float(np.mean(scores))

    def calibration_error(self):
        """The mean difference between confidence and accuracy, over ten bins of equal width."""
        bins, errors = np.minimum(self.confidences * 10, 9).astype(int), self.confidences - self.right
        by_draw = [np.abs(np.bincount(*pair)).sum() for pair in zip(bins, errors, strict=True)]
        return 100 * float(np.mean(by_draw)) / len(self.golds)


def with_interval(metric, ours, others=None):
    """The mean over the sets, less that of `others` on the same rows and draws, with its 95% interval.

    It is a bootstrap over each set's draws and test rows. The sets are taken as fixed.
    """
    rng, resampled = np.random.default_rng(0), np.zeros((RESAMPLES, len(ours)))
    for column, one in enumerate(ours):
        for row in range(RESAMPLES):
            taken = [rng.integers(count, size=count) for count in one.outputs.shape]
            resampled[row, column] = metric(one, *taken) - (metric(others[column], *taken) if others else 0)
    mean = np.mean(list(map(metric, ours))) - (np.mean(list(map(metric, others))) if others else 0)
    margin, form = 1.96 * resampled.mean(axis=1).std(), "+.1f" if others else ".1f"
    return f"{mean:{form}} ({mean - margin:{form}} to {mean + margin:{form}})"


def _groups(names):
    """Those that the named sets fill."""
    return {group: members for group, members in sets.GROUPS.items() if set(members) <= set(names)}


def default(only=sets.ALL_SETS):
    trials, scores = Trials(), {}
    titles = [f"{budget} {method}" if budget else "No labels" for method, budget in SETTINGS]
    print("Accuracy / macro-F1. The worst draw is of either method, less the same pool with no labels.")
    print_row("Set", *titles, f"Worst draw of {MANY}", "Calibration error", "Processor seconds")
    for name in only:
        row = scores[name] = [Scores(trials, name, "hybrid", *setting) for setting in SETTINGS]
        worst = min((one.accuracies - row[0].accuracies).min() for one in row[-2:])
        cells = (f"{one.accuracy():.1f} / {one.macro_f1():.1f}" for one in row)
        print_row(name, *cells, f"{worst:+.1f}", row[-1].calibration_error(), round(row[-1].seconds))
    print_row("Sets", "Labels", "Accuracy", "Macro-F1", "Calibration error", "Accuracy over random labels")
    for group, members in _groups(only).items():
        by_setting = list(zip(*(scores[name] for name in members), strict=True))
        for column, (title, ours) in enumerate(zip(titles, by_setting, strict=True)):
            is_picked = SETTINGS[column][0] == "adaptive"
            print_row(
                group,
                title,
                with_interval(Scores.accuracy, ours),
                with_interval(Scores.macro_f1, ours),
                np.mean([one.calibration_error() for one in ours]),
                with_interval(Scores.accuracy, ours, by_setting[column - 1]) if is_picked else "",
            )


def tuned(only=(*sets.NINE, *sets.KEPT_ASIDE)):
    trials, scores = Trials(), {}
    print_row("Set", "hybrid", "tuned", "Kept", "Processor seconds")
    for name in only:
        frozen, ours = scores[name] = [
            Scores(trials, name, model, "adaptive", MANY, TUNED_DRAWS) for model in ("hybrid", "tuned")
        ]
        cells = (f"{one.accuracy():.1f} / {one.macro_f1():.1f}" for one in (frozen, ours))
        is_kept = not np.allclose(ours.confidences, frozen.confidences, atol=1e-3)
        print_row(name, *cells, "yes" if is_kept else "no", round(ours.seconds))
    for group, members in _groups(only).items():
        frozen, ours = zip(*(scores[name] for name in members), strict=True)
        for metric in Scores.accuracy, Scores.macro_f1:
            both = with_interval(metric, ours), with_interval(metric, ours, frozen)
            print(group, metric.__name__, "{}, and over hybrid {}".format(*both))


def setfit(only=SETFIT_SETS):
    """SetFit has the first draw's random labels. Its time has no pool to embed, and ours has."""
    trials = Trials()
    settings = [("hybrid", "random", MANY, 1), ("hybrid", "adaptive", SOME), ("hybrid", "adaptive", MANY)]
    settings.append(("tuned", "adaptive", SOME, TUNED_DRAWS))
    print_row(
        "Accuracy (processor seconds)",
        f"SetFit, {MANY} random",
        *(f"{one[0]}, {one[2]} {one[1]}" for one in settings),
    )
    differences, times = [], []
    for name in only:
        task, rows, test = sets.load(name)
        labels = sets.draw_pool(rows, 0)[:MANY]
        theirs = stored(f"wide/setfit/{name}", partial(setfit_peer.trial, task, labels, test))
        right = np.array([output == row.output for output, row in zip(theirs["outputs"], test, strict=True)])
        ours = [Scores(trials, name, *setting) for setting in settings]
        cells = [(100 * right.mean(), theirs["seconds"]), *((one.accuracy(), one.seconds) for one in ours)]
        print_row(name, *("{:.1f} ({:.0f})".format(*cell) for cell in cells))
        differences.append([100 * (one.right.mean(axis=0) - right) for one in ours])
        times.append([seconds for _, seconds in cells])
    print_row("Less SetFit, over test rows", "", *map(over_rows, zip(*differences, strict=True)))
    total, *ours = np.sum(times, axis=0)
    print_row("SetFit's time over ours", "", *(total / seconds for seconds in ours))


def published():
    trials = Trials()
    print_row("Labels a class", "Model", *PUBLISHED, "Mean")
    for column, count in enumerate(size((8, 64), (2, 3))):
        ours = [Scores(trials, name, "hybrid", "per-class", count) for name in PUBLISHED]
        theirs = [figures[column] for figures in PUBLISHED.values()]
        print_row(count, "SetFit, published", *theirs, np.mean(theirs))
        print_row(count, "hybrid", *map(_as_published, ours), with_interval(_as_published, ours))


def _as_published(scores, draws=slice(None), rows=slice(None)):
    if scores.name != "counterfactual":
        return scores.accuracy(draws, rows)
    # For two classes, Matthews' coefficient is the correlation.
    by_draw = [np.corrcoef(scores.golds[rows], outputs)[0, 1] for outputs in scores.outputs[draws][:, rows]]
    return 100 * float(np.mean(np.nan_to_num(by_draw)))


def queries():
    """SetFit's speed does not depend on its training, so only its head is fitted."""
    trials, peer = Trials(), setfit_peer.load()
    print_row("Set", "Queries at a time", "Saved model, a second", "SetFit, a second", "Ratio")
    for name in size(["trec", "ag_news"], ["trec"]):
        start, pool = trials.start(name, 0)
        texts = [row.example.text for row in trials.load(name)[2]]
        labels = pool[: MANY // 4]
        peer.model_head.fit(peer.encode([row.example.text for row in labels]), [row.output for row in labels])
        with scratch() as folder:
            fit("hybrid", start, pool[:MANY]).save(folder)
            saved = icl.Predictor.load(folder)
            for batch, count in (size(128, 4), size(128, 4)), (1, size(32, 4)):
                contenders = {
                    "ours": _asking(saved.predict, texts[:count], batch),
                    "theirs": _asking(peer.predict, texts[:count], batch),
                }
                seconds = median_seconds(contenders, 3)
                rates = [count / one for one in seconds.values()]
                print_row(name, batch, *map(round, rates), rates[0] / rates[1])


def _asking(predict, texts, batch):
    """Each call has a new last word, so that no vector is remembered."""
    numbers = itertools.count(10 * batch)

    def ask():
        number = next(numbers)
        for start in range(0, len(texts), batch):
            predict([f"{text} {number}" for text in texts[start : start + batch]])

    return ask


def encoders(only=(DEFAULT_EMBEDDER, "intfloat/e5-small-v2", MINILM)):
    _compare_encoders(only, {group: sets.GROUPS[group] for group in ("The nine", "Topics")})


def multilingual(only=(MULTILINGUAL_EMBEDDER, "FacebookAI/xlm-roberta-base")):
    _compare_encoders(only, {name: [name] for name in ("trec", "snips")})


def _compare_encoders(specs, groups):
    print(f"Accuracy on training rows with 0, {FEW} and {MANY} random labels")
    print_row("Embedder", *groups)
    for spec in specs:
        trials = Trials(spec, on_training_rows=True)

        def mean(members, budget, trials=trials):
            return np.mean(
                [Scores(trials, name, "hybrid", "random", budget, 3).accuracy() for name in members]
            )

        print_row(
            spec,
            *(" / ".join(f"{mean(one, budget):.1f}" for budget in (0, FEW, MANY)) for one in groups.values()),
        )
