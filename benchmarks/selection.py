"""How good the picks of the methods for `knn` and for prompts are."""

import math
from collections import defaultdict
from unittest.mock import patch

import numpy as np

import icl
from benchmarks.measuring import scratch, size
from benchmarks.results import over_seeds_and_rows, predictions_of, print_row, read_study, reported, run_study
from benchmarks.samples import DISTILGPT2, MINILM, MPNET, PLAIN, SIX_TASKS, data_files, minilm, read_json
from icl.embedding import approximate, graph
from icl.embedding.geometry import centre, pool_mean
from icl.selection import auto
from icl.selection.clusters import k_means
from icl.selection.promptal import PromptAL
from icl.tasks.loading import load_task

PLAIN_KNN = {"model": "knn", "smooth": False}


def headline():
    """The differences between methods on one learner, and between learners on one method."""
    # Each baseline, and the budgets at which it counts. The k are the best in studies/fast_votek_k.yaml.
    baselines = {
        "random": (18, 100),
        "fast-votek k=50": (18,),
        "fast-votek k=10": (100,),
        "fast-votek k=150": (18, 100),
    }
    for baseline, budgets in baselines.items():
        results = run_study(read_study("headline") | {"baseline": baseline}, "headline")
        _print_auto(results.comparisons, budgets, baseline)
    _print_auto(results.model_gaps, (18, 100), "knn")


def _print_auto(rows, budgets, against):
    for row in rows:
        is_auto = (row["task"], row["method"], row["metric"]) == ("mean", "auto", "accuracy")
        if is_auto and row["budget"] in budgets:
            print(
                f"auto, {row['model']}, {row['budget']} labels, against {against}: {reported(row, 'gap')};",
                f"to expect on a new task, {reported(row, 'gap', 'new_task_')}",
            )


def knn():
    methods = ["fast-votek", "auto", "random", "mfl", "diversity", "kmeans", "typiclust", "ideal"]
    on_embeddings = ["coreset", "bert-km"]
    study = {
        "embedder": size(MPNET, MINILM),
        "pool_size": 3000,
        "test_size": 500,
        "budgets": [18, 100],
        "seeds": [*range(5)],
        "methods": [*methods, *({"name": method, "features": "embedder"} for method in on_embeddings)],
        "models": [PLAIN_KNN],
    }
    by_set = {}
    for task in SIX_TASKS:
        data = data_files(task) | {"train": read_json(task, "train")[:4000]}
        by_set[task] = _rows_right(study | {"task": task, "data": data}, f"default_mpnet/{task}")
    rows = {f"`{method}`": ("knn", method) for method in [*methods, *on_embeddings]}
    for budget in study["budgets"]:
        _print_table(by_set, rows, budget)


def language_model():
    """The default post-processing against the papers' plain recipe, on three sets."""
    plain = {"model": DISTILGPT2, "max_context": size(256, 48), **PLAIN, "as": "plain"}
    smooth = plain | {"smooth": True, "as": "smooth"}
    # The last three ask for the same replies as the first, and find them in the cache.
    post_processed = [
        smooth | {"calibrate": True, "blend": True, "as": "default"},
        smooth,
        smooth | {"calibrate": True, "as": "calibrate"},
        smooth | {"blend": True, "as": "blend"},
    ]
    neighbours = [PLAIN_KNN, {"model": "knn", "smooth": True, "as": "smooth knn"}]
    budgets = size([18, 100], [18])
    studies = [
        {"methods": ["fast-votek"], "models": [plain], "budgets": budgets},
        {"methods": ["auto"], "models": [*post_processed, *neighbours], "budgets": budgets},
        {"methods": ["auto"], "models": [plain], "budgets": budgets},
        {"methods": ["votek", "ideal", "adaicl"], "models": [plain], "budgets": [18]},
    ]
    methods = {f"`{name}`": ("plain", name) for name in ("fast-votek", "votek", "ideal", "adaicl", "auto")}
    on_the_same_picks = {
        "Plain": ("plain", "auto"),
        "`smooth`": ("smooth", "auto"),
        "`smooth`, `calibrate`": ("calibrate", "auto"),
        "`smooth`, `blend`": ("blend", "auto"),
        "All three": ("default", "auto"),
        "`knn` alone": ("knn", "auto"),
        "`knn` alone, `smooth`": ("smooth knn", "auto"),
    }
    design = {"embedder": MINILM, "pool_size": size(500, 20), "test_size": 150}
    by_set = {task: {} for task in size(["trec", "ag_news", "yahoo_answers"], ["trec"])}
    for study in studies:
        for task, scores in by_set.items():
            scores |= _rows_right(
                design | study | {"task": task, "data": data_files(task)}, f"default_lm/{task}"
            )
    for rows in methods, on_the_same_picks:
        for budget in budgets:
            _print_table(by_set, rows, budget)


def _rows_right(study, name):
    """By (model, method, budget), which test rows each seed got right."""
    results, found = run_study(study, name), defaultdict(list)
    for cell in sorted(results.cells, key=lambda cell: cell["seed"]):
        right = [row["output"] == row["gold"] for row in predictions_of(results, cell)]
        found[cell["model"], cell["method"], cell["budget"]].append(right)
    return {setting: 100 * np.array(seeds) for setting, seeds in found.items()}


def _print_table(by_set, rows, budget):
    """`rows` names pairs of a model and a method. The first is the baseline."""
    print_row(f"{budget} labels", *by_set, "Mean", "Against the first")
    baseline = next(iter(rows.values()))
    for name, row in rows.items():
        if all((*row, budget) in scores for scores in by_set.values()):
            means = [scores[*row, budget].mean() for scores in by_set.values()]
            differences = [scores[*row, budget] - scores[*baseline, budget] for scores in by_set.values()]
            print_row(
                name, *means, np.mean(means), over_seeds_and_rows(differences) if np.any(differences) else ""
            )


def ideal():
    """How many rows count each pick among their 10 nearest. The pool's mean is 10."""
    methods = [
        ("random", {}),
        ("ideal", {}),
        ("ideal", {"cascades": 100}),
        ("fast-votek", {"k": 50}),
        ("auto", {}),
    ]
    pools = list(map(_pool_vectors, SIX_TASKS))
    degrees = list(map(_in_degrees, pools))
    for method, settings in methods:
        picked = [
            pool_degrees[icl.select(vectors, 18, method, seed=seed, **settings)]
            for vectors, pool_degrees in zip(pools, degrees, strict=True)
            for seed in range(size(3, 1))
        ]
        print(f"{method} {settings}: {np.mean(picked):.1f}")


def _pool_vectors(name):
    task = load_task(name)
    vectors = minilm().embed([task.example(row).text for row in read_json(name, "train")[:3000]])
    return centre(vectors, pool_mean(vectors))


def _in_degrees(vectors):
    cosines = vectors @ vectors.T
    np.fill_diagonal(cosines, -2)
    return np.bincount(np.argpartition(-cosines, 10)[:, :10].ravel(), minlength=len(vectors))


def approximation(only=("auto", "fast-votek", "mfl")):
    """20,000 real embeddings, treated as a million rows would be."""
    pool_rows, scored_rows, count = size((20_000, 4000, 100), (280, 40, 2))
    raw, classes = _mixed_sets()
    scored, rest = np.split(np.random.default_rng(0).permutation(len(raw)), [scored_rows])
    for method in only:
        cosines, right = defaultdict(list), defaultdict(list)
        for seed in range(size(20, 2)):
            rows = np.random.default_rng(seed).permutation(rest)[:pool_rows]
            pool, queries = (centre(raw[part], pool_mean(raw[rows])) for part in (rows, scored))
            for path, select in {"exact": icl.select, "forced": _select_approximately}.items():
                picks = select(raw[rows], count, method, seed=seed)
                cosines[path].append((pool @ pool[picks].T).max(axis=1).mean())
                targets = np.eye(classes.max() + 1)[classes[rows][picks]]
                votes = np.exp(queries @ pool[picks].T / 0.07) @ targets
                right[path].append(100 * (votes.argmax(axis=1) == classes[scored]))
        shares = np.divide(cosines["forced"], cosines["exact"])
        print(
            f"{method}: cosine {np.mean(cosines['exact']):.4f} exact, {shares.mean():.1%} of it forced "
            f"(worst seed {shares.min():.1%}); accuracy {np.mean(right['exact']):.1f}, "
            f"forced {over_seeds_and_rows([np.subtract(right['forced'], right['exact'])])}"
        )


def _mixed_sets():
    """No one set has 20,000 rows, so these are the training rows of four, and their 105 classes."""
    columns = {
        "ag_news": ("text", "label"),
        "dbpedia": ("content", "label"),
        "yahoo_answers": ("question_title", "topic"),
        "banking77": ("text", "label"),
    }
    texts, labels = [], []
    for name in size(columns, ["banking77"]):
        text, label = columns[name]
        for row in read_json(name, "train")[:7500]:
            texts.append(row[text].strip())
            labels.append(f"{name} {row[label]}")
    return minilm().embed(texts), np.unique(labels, return_inverse=True)[1]


def _select_approximately(raw, count, method, seed):
    """Each row searches the same share of the pool as in a million. `auto` gets its smallest sample."""
    if method == "auto":
        with patch.object(auto, "SAMPLE_ROWS", 0):
            return icl.select(raw, count, method, seed=seed)
    searched = round(approximate.SEARCHED_ROWS * len(raw) / 1_000_000)
    with patch.object(graph, "EXACT_ROWS", 0), patch.object(approximate, "SEARCHED_ROWS", searched):
        return icl.select(raw, count, method, seed=seed)


def promptal():
    """Its picks from a trained DistilRoBERTa, against the paper's equations 5 to 9 written as loops."""
    model = {"model": "promptal:distilbert/distilroberta-base", "mixed_precision": True}
    study = {
        "task": "trec",
        "data": data_files("trec"),
        "embedder": MINILM,
        "pool_size": size(500, 40),
        "test_size": size(200, 4),
        "methods": [_CheckedPromptAL()],
        "budgets": [size(96, 34)],
        "seeds": [0],
        "models": [size(model, {"model": model["model"], "epochs": 1, "min_steps": 0})],
    }
    # A resumed run would not select again.
    with scratch() as folder:
        print(f"Accuracy: {icl.run(study, folder, progress=False).rows[0]['value']:.1%}")


def _papers_picks(probabilities, features, labelled_features, clusters):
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


class _CheckedPromptAL(PromptAL):
    def choose(self, candidates, labelled, count, rng):
        # Each gets a generator in the same state, and so the same clusters.
        raw_sum = PromptAL(scale=False).choose(candidates, labelled, count, np.random.default_rng(0))
        scaled = super().choose(candidates, labelled, count, np.random.default_rng(0))
        clusters = k_means(candidates.features, count, np.random.default_rng(0))
        rows = candidates.probabilities.tolist(), candidates.features.tolist(), labelled.features.tolist()
        expected = _papers_picks(*rows, clusters)
        print(
            f"With {len(labelled.indices)} labels, "
            f"the equations give {sum(raw_sum == expected)} of the {count} "
            f"picks of `scale: false`, and {sum(scaled == expected)} of the default's."
        )
        return super().choose(candidates, labelled, count, rng)
