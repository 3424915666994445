"""The report: its files, its page in a real browser, and metrics from outside."""

import json
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from bank_helpers import write_table
from helpers import (
    MINILM,
    POOL_CSV,
    TEST_CSV,
    Page,
    accuracies,
    demonstrations,
    read_csv,
    stored_rows,
    support_rows,
)
from scipy.spatial.distance import cdist, jensenshannon
from scipy.stats import entropy
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import icl
from icl.core.records import Prediction
from icl.embedding.pool import TextPool
from icl.eval.diagnostics import Diagnostics
from icl.eval.report.markup import Table, to_latex, to_markdown

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

FORMAT_1 = Path(__file__).parent / "fixtures" / "run-format-1"
HOSTILE = '</pre><script>document.title="run"</script><img src="/beacon"> $x^$'


def unpadded(text):
    return re.sub(" +", " ", text)


def edited_run(target, edit):
    """A copy of a small stored run, whose run.json went through `edit`."""
    manifest = shutil.copytree(FORMAT_1, target / "run") / "run.json"
    edit(content := json.loads(manifest.read_text()))
    manifest.write_text(json.dumps(content))
    return manifest.parent


def browse(file, scratch):
    """The page as Chromium holds it after loading, and every address that the page asked for."""
    handler = partial(SimpleHTTPRequestHandler, directory=file.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        origin, log = f"http://127.0.0.1:{server.server_port}", scratch / "net.json"
        options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
        options += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        options += [f"--user-data-dir={scratch / 'profile'}", f"--log-net-log={log}", "--dump-dom"]
        done = subprocess.run(
            ["chromium", *options, f"{origin}/{file.name}"], capture_output=True, timeout=120
        )
        server.shutdown()
    events = [
        json.loads(line.rstrip(",]"))
        for line in log.read_text().splitlines()
        if f'"initiator":"{origin}"' in line
    ]
    return Page(done.stdout.decode()), {event["params"]["url"].removeprefix(origin) for event in events}


@pytest.mark.needs("chromium", "Chromium")
@pytest.mark.slow
@pytest.mark.real_plots
def test_the_page_loads_nothing_and_shows_data_as_text(run, tiny, tmp_path):
    rows = [(f"{HOSTILE} {text}", label, HOSTILE) for text, label in support_rows()[:60]]
    write_table(tmp_path / "a.csv", ["text", "label", "kind"], rows)
    models = [tiny(HOSTILE, max_context=200)]
    results = run(
        data={"train": "a.csv"},
        test_share=0.25,
        groups="kind",
        models=models,
        seeds=[0, 1],
        budgets=[0, 4, 8],
    )
    page, requests = browse(results.folder / "report/index.html", tmp_path)
    assert (requests, "script" in page.tags, page.tags.count("img")) == (set(), False, 1)
    assert (
        page.text.index(f"Highest score: {HOSTILE} with")
        < page.text.index("Score against the number of labels")
        < page.text.index("Scores are accuracy")
        < page.text.index("rows not right")
    )
    assert page.text.count(f"Message: {HOSTILE}") > 10
    (tmp_path / "control.html").write_text(HOSTILE)
    page, requests = browse(tmp_path / "control.html", tmp_path)
    assert "/beacon" in requests
    assert "title" in page.tags


def test_an_unfinished_run_says_what_is_missing(run):
    whole = run(seeds=[0, 1, 2], test_size=40)
    (whole.folder / "cells" / f"{whole.cells[-1]['key']}.jsonl").unlink()
    results = icl.report(whole.folder)
    assert results.conclusion.startswith("So far, in an unfinished run")
    assert results.comparisons[0]["seeds"] == 2
    text = Page((whole.folder / "report/index.html").read_text()).text
    assert "1 of 6 cells are not finished" in text
    assert "method mfl, budget 12, seed 2" in text
    shutil.rmtree(whole.folder / "cells")
    assert "No cell is finished" in icl.report(whole.folder).conclusion
    assert not list(whole.folder.glob("report/plots/*"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: run["cells"][0].update(key="../../elsewhere"), "is not a key"),
        (lambda run: run.pop("metrics"), "is damaged"),
        (lambda run: run["cells"][0].update(model="other"), "is damaged"),
        (lambda run: run["cells"][0].pop("seed"), "is damaged .*seed"),
        (lambda run: run["study"].pop("embedder"), "is damaged .*embedder"),
    ],
)
def test_a_damaged_folder_gets_a_message(tmp_path, damage, message):
    with pytest.raises(icl.IclError, match=message):
        icl.report(edited_run(tmp_path, damage))


def test_frames_and_files_hold_the_same_rows(run):
    results = run(
        methods=[{"name": "random", "as": "chance"}, "mfl"], budgets=[6, 24], seeds=[0, 1], test_size=60
    )
    frame = results.to_frame()
    means = frame[frame.metric == "accuracy"].groupby(["method", "budget"]).value.mean()
    gaps = results.to_frame("comparisons").query("metric == 'accuracy'").set_index("budget").gap
    assert gaps[6] == pytest.approx(means["mfl", 6] - means["chance", 6])
    assert gaps["mean"] == pytest.approx((gaps[6] + gaps[24]) / 2)
    assert float(read_csv(results.folder / "report/comparisons.csv")[0]["gap"]) == gaps[6]
    for name, between in ("tables.md", "|"), ("tables.tex", "&"):
        text = unpadded((results.folder / "report" / name).read_text())
        assert f"mfl {between} 24 {between} {100 * means['mfl', 24]:.1f}" in text


def test_names_stay_text_in_markdown_and_latex():
    name = r"[x]|<b>_ 5% *\input{y}"
    table = Table(name, [name], [[name]], 1)
    assert to_markdown(table).count(r"\[x\]\|\<b\>\_ 5% \*\\input{y}") == 3
    escaped = r"{[}x]\textbar{}\ensuremath{<}b\ensuremath{>}\_ 5\% {*}\textbackslash{}input\{y\}"
    assert to_latex(table).count(escaped) == 3


def test_markdown_and_latex_keep_each_row_and_its_numbers_as_written():
    table = Table("t", ["name", "gap"], [["007", "+1.0"], ["1e3", "2.50"], ["\x01", "3"], ["4\n5", ""]], 1)
    _, _, header, rule, *rows = unpadded(to_markdown(table)).splitlines()
    assert (header, re.sub("-+", "-", rule)) == ("| name | gap |", "|:-|-:|")
    assert rows == ["| 007 | +1.0 |", "| 1e3 | 2.50 |", "| \ufffd | 3 |", "| 4 5 | |"]
    assert "\\begin{tabular}{lr}\n\\toprule\n name & gap \\\\\n\\midrule\n 007 & +1.0 \\\\\n" in unpadded(
        to_latex(table)
    )


def test_the_public_tables_are_plain_dicts_with_the_columns_of_their_files(tmp_path):
    results = icl.report(shutil.copytree(FORMAT_1, tmp_path / "run"))
    for table in "cells", "scores", "comparisons":
        rows = getattr(results, table)
        assert list(rows[0]) == list(read_csv(results.folder / "report" / f"{table}.csv")[0])
        assert json.loads(json.dumps(rows)) == rows


def test_the_repr_of_results_is_a_summary(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "run")
    next((folder / "cells").iterdir()).unlink()
    results = icl.report(folder)
    assert repr(results) == f"Results(folder='{folder}', cells_done=4/5, conclusion={results.conclusion!r})"


def test_a_notebook_shows_the_conclusion_tables_and_warnings(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "run")
    min((folder / "cells").iterdir()).unlink()
    results = icl.report(folder)
    page = Page(results._repr_html_())
    assert page.tags.count("table") == 2
    mean, gap = results.scores[0]["mean"], results.comparisons[0]["gap"]
    for text in results.conclusion, f"zero-shot0{100 * mean:.1f}", f"mfl4{100 * gap:+.1f}":
        assert text in page.text
    assert "1 of 5 cells are not finished" in page.text


def test_a_notebook_shows_hostile_names_as_text(tmp_path):
    def rename(run):
        run["tests"] = {f"set {HOSTILE}": run["tests"]["test"]}
        run["models"] = {f"model {HOSTILE}": model for model in run["models"].values()}
        run["metrics"][1]["lower_is_better"] = True
        run["metrics"][1]["name"] = f"metric {HOSTILE}"
        for cell in run["cells"]:
            cell.update(test_set=f"set {HOSTILE}", model=f"model {HOSTILE}")
            cell["method"] = cell["method"].replace("mfl", f"method {HOSTILE}")

    results = icl.report(edited_run(tmp_path / "<script>", rename))
    page = Page(results._repr_html_())
    assert not {"script", "img"} & set(page.tags)
    names = [f"{kind} {HOSTILE}" for kind in ("set", "metric")]
    for text in *names, results.conclusion, results.warnings[0], str(results.folder):
        assert "<script>" in text
        assert text in page.text


@pytest.mark.real_plots
def test_each_retrieval_mode_has_a_line_style_of_its_own(tmp_path):
    modes = ["similar", "random", "fixed", "zero-shot", *(f"new{number}" for number in range(8))]

    def repeat_for_each_mode(run):
        cells = [cell for cell in run["cells"] if cell["method"] == "mfl"]
        run["cells"] = [cell | {"retrieval": mode} for mode in modes for cell in cells]

    (plot,) = icl.report(edited_run(tmp_path, repeat_for_each_mode)).folder.glob("report/plots/*.svg")
    lines = ElementTree.parse(plot).findall(".//*[@id='legend_1']/*/{*}path")
    dashes = [re.findall("dasharray: ([^;]+)", line.get("style")) for line in lines]
    assert len(dashes) == len(set(map(tuple, dashes))) == len(modes)
    # Matplotlib's solid, dashed and dotted lines.
    assert dashes[:3] == [[], ["5.55,2.4"], ["1.5,2.475"]]


def test_diagnostics_follow_their_formulas(embedder, support):
    rows, picks = support_rows()[:50], [3, 7, 20, 41]
    pool = TextPool([support.example(text) for text, _ in rows], embedder)
    labels = list(support.classes)
    shown = demonstrations((text, labels[row % 3]) for row, (text, _) in enumerate(rows))
    queries = [support.example(text) for text, _ in support_rows("test")[:9]]
    own = np.random.default_rng(0).dirichlet(np.ones(8), 8)
    made = [Prediction("", probabilities=dict(zip(labels, row, strict=True))) for row in own]
    measure = Diagnostics(support, pool, shown).measure
    found = measure(picks, queries, [*made, Prediction(None, "too_long")])
    rest = np.delete(pool.vectors, picks, axis=0)
    assert found["diversity"] == pytest.approx(
        1 / cdist(rest, pool.vectors[picks]).min(axis=1).mean(), rel=1e-4
    )
    nearest = np.sort(1 - cdist(pool.vectors[picks], pool.vectors, "cosine"))[:, -11:-1]
    assert found["representativeness"] == pytest.approx(nearest.mean(), rel=1e-4)
    assert (found["classes"], found["label_balance"]) == (3, pytest.approx(entropy([2, 1, 1], base=8)))
    words = [
        set(
            re.findall(
                r"\w+", " ".join(text for n, (text, _) in enumerate(rows) if (n in picks) == side).lower()
            )
        )
        for side in (True, False)
    ]
    assert found["word_diversity"] == len(words[0] & words[1]) / len(words[0] | words[1])

    distances = np.sort(cdist(pool.vectors[picks], pool.vectors))[:, 1:11]
    assert found["density"] == pytest.approx((1 / distances.mean(axis=1)).mean(), rel=1e-4)
    assert found["imbalance"] == 2
    assert measure([0, 1], queries[:8], made)["imbalance"] is None
    assert found["label_divergence"] == pytest.approx(entropy([1, 1, 2], [17, 17, 16]))

    def probe(trained_on, vectors):
        known = pool.vectors[trained_on].astype(float)
        model = LogisticRegression(max_iter=1000).fit(
            known, np.array(trained_on) % 3, np.full(len(known), 10)
        )
        return np.pad(model.predict_proba(vectors), ((0, 0), (0, 5)))

    everyone, tested = list(range(50)), pool.space.embed(queries)
    target = probe(everyone, tested)
    assert found["uncertainty"] == pytest.approx(
        entropy(probe(everyone, pool.vectors[picks]), axis=1).mean(), rel=1e-3
    )
    for name, other in ("distribution_shift", probe(picks, tested)), ("model_shift", own):
        assert found[name] == pytest.approx(
            (jensenshannon(other, target[: len(other)], axis=1) ** 2).mean(), rel=1e-3
        )


@pytest.mark.slow
def test_models_are_compared_with_the_first_on_the_same_seeds_and_rows(run, tiny):
    results = run(
        models=["knn", "linear", tiny()],
        budgets=[0, 3, 24],
        seeds=[0, 1],
        retrieval=["similar", "fixed"],
        test_size=10,
    )
    scores = {}
    for row in accuracies(results):
        scores.setdefault((row["model"], row["retrieval"], row["method"], row["budget"]), []).append(
            row["value"]
        )
    gaps = [row for row in results.model_gaps if row["metric"] == "accuracy"]
    assert len(gaps) == 3 * 2 * 3
    for row in gaps:
        budgets = [3, 24] if row["budget"] == "mean" else [row["budget"]]
        own = [scores[row["model"], row["retrieval"], row["method"], budget] for budget in budgets]
        first = [scores["knn", "", row["method"], budget] for budget in budgets]
        assert (row["against"], row["gap"]) == ("knn", pytest.approx(np.mean(own) - np.mean(first)))
        assert row["low"] < row["gap"] < row["high"]
    assert "Against knn, in accuracy" in (results.folder / "report" / "index.html").read_text()
    assert {
        row["imbalance"] for row in read_csv(results.folder / "report" / "cells.csv") if row["budget"] == "3"
    } == {"inf"}


def test_a_test_set_may_name_its_columns_differently(run, tmp_path):
    write_table(tmp_path / "other.csv", ["sentence", "label"], support_rows("test"))
    tests = {"own": str(TEST_CSV), "other": {"source": "other.csv", "columns": {"text": "sentence"}}}
    results = run(data={"train": str(POOL_CSV), "test": tests}, methods=["mfl"])
    assert [cell["test_set"] for cell in results.cells] == ["own", "other"]
    assert stored_rows(results, results.cells[0]) == stored_rows(results, results.cells[1])
    tests["other"]["columns"] = {"txt": "sentence"}
    with pytest.raises(icl.IclError, match="Did you mean 'text'"):
        run(data={"train": str(POOL_CSV), "test": tests})


EVALUATE_MODULE = """
import datasets
import evaluate
from sklearn.metrics import f1_score

class Weighted(evaluate.Metric):
    def _info(self):
        numbers = {"predictions": datasets.Value("int32"), "references": datasets.Value("int32")}
        return evaluate.MetricInfo("", "", datasets.Features(numbers))

    def _compute(self, predictions, references, average):
        return {"f1": f1_score(references, predictions, average=average), "rows": len(references)}
"""


@pytest.mark.slow
def test_metrics_from_a_function_and_from_evaluate(run, tmp_path, monkeypatch):
    (tmp_path / "weighted.py").write_text(EVALUATE_MODULE)
    (tmp_path / "mine.py").write_text(
        "def errors(outputs, golds):\n    return sum(map(str.__ne__, outputs, golds)) / len(golds)\n"
    )
    outside = {"name": "weighted.py", "average": "weighted", "as": "f1"}
    keys = {"seeds": [0, 1, 2], "test_size": 100, "embedder": MINILM}
    with pytest.raises(icl.IclError, match=r"gives f1, rows. Choose one"):
        run(metrics=[outside], **keys)
    plain = run(**keys)
    results = run(metrics=["mine:errors", outside | {"key": "f1"}], **keys)
    rows = stored_rows(results, results.cells[0])
    golds, outputs = ([row[key] for row in rows] for key in ("gold", "output"))
    expected = [1 - plain.rows[0]["value"], f1_score(golds, outputs, average="weighted")]
    assert [row["value"] for row in results.rows[:2]] == pytest.approx(expected)
    gap, mirrored = results.comparisons[0], plain.comparisons[0]
    assert gap["worst_seed"] == pytest.approx(-mirrored["worst_seed"])
    assert gap["low"] == pytest.approx(-mirrored["high"], abs=0.01)
    (tmp_path / "mine.py").write_text("raise SystemExit\n")
    assert icl.report(results.folder).rows == results.rows
    (tmp_path / "mine.py").write_text(
        "from aid import VALUE\ndef errors(outputs, golds):\n    return VALUE\n"
    )
    for value in 7, 100:
        (tmp_path / "aid.py").write_text(f"VALUE = {value}")
        assert (
            run(metrics=[{"name": "mine:errors", "lower_is_better": True}], **keys).rows[0]["value"] == value
        )
    with pytest.raises(icl.IclError, match="Set its lower_is_better"):
        run(metrics=["mine:errors"], **keys)
