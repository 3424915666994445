"""The report's first screen, its main table and its errors, on runs whose predictions are made up."""

import json
import re
import shutil
from collections import Counter
from xml.etree import ElementTree

import pytest
from bank_helpers import CLASSES, write_table
from helpers import POOL_CSV, SUPPORT_TASK, TEST_CSV, Page, stored_rows
from matplotlib.axes import Axes
from playwright.sync_api import sync_playwright

import icl
from icl.eval.report.results import summary

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

MODELS = ["knn", "linear"]


@pytest.fixture
def rigged(run, light_embedder):
    """Runs a study, and then rewrites each cell to have the accuracy that `accuracy(cell)` gives."""

    def make(accuracy, **keys):
        keys = {"budgets": [8, 16], "seeds": [0, 1, 2], "test_size": 100, "models": MODELS} | keys
        results = run(embedder=light_embedder, diagnostics=False, **keys)
        for cell in results.cells:
            path = results.folder / "cells" / f"{cell['key']}.jsonl"
            summary, *rows = map(json.loads, path.read_text().splitlines())
            for number, row in enumerate(rows):
                wrong = "privacy" if row["gold"] == "login" else "login"
                row["output"] = row["gold"] if number < round(accuracy(cell) * len(rows)) else wrong
            path.write_text("\n".join(map(json.dumps, [summary, *rows])) + "\n")
        return icl.report(results.folder)

    return make


def answer_lines(results):
    """What a terminal ends with."""
    return [results.conclusion, *summary(results).other_models]


def html(results):
    return (results.folder / "report" / "index.html").read_text()


def part(results, start, end):
    """The text of the page between two places in its source."""
    source = html(results).partition("<main>")[2]
    return " ".join(Page(source[source.index(start) : source.index(end)]).text.split())


def first_screen(results):
    return part(results, "<h1>", '<h2 id="curves"')


def graded(cell):
    base = {"knn": 0.3, "linear": 0.4}[cell["model"]] + {8: 0, 16: 0.1, "all": 0.5}[cell["budget"]]
    return base + 0.3 * (cell["method"] == "mfl")


@pytest.mark.slow
def test_the_first_screen_names_the_best_setting_and_says_how_sure_it_is(rigged):
    results = rigged(graded, budgets=[8, 16, "all"])
    (score,) = (
        results.to_frame("scores")
        .query("(model == 'linear') & (method == 'mfl') & (budget == 16) & (metric == 'accuracy')")
        .itertuples()
    )
    text = first_screen(results)
    assert text.startswith("Highest score: linear with 16 labels picked by mfl")
    for promised in (
        "mfl is 30.0 points better than random labels (95% interval +",
        "It scores 70.0% with 8, 90.0% with 80.",
        f"80.0% accuracy The 95% interval is {100 * score.low:.1f} to {100 * score.high:.1f}.",
        "No LLM calls",
    ):
        assert promised in text
    assert re.search(r"knn 70.0% \S+ to \S+ 16 labels picked by mfl \+30.0", text)
    first, second = answer_lines(results)
    assert first.startswith("linear with 16 labels picked by mfl: 80.0% accuracy (")
    assert "That is 30.0 points better than random labels" in first
    assert second.startswith("knn with 16")


@pytest.mark.parametrize(("random_at_8", "says_so"), [(0.3, True), (0.79, False)])
def test_only_a_conclusive_gain_is_given_as_labels_saved(rigged, random_at_8, says_so):
    scores = {("mfl", 8): 0.8, ("mfl", 16): 0.8, ("random", 8): random_at_8, ("random", 16): 0.79}
    (line,) = answer_lines(rigged(lambda cell: scores[cell["method"], cell["budget"]], models=["knn"]))
    assert line.endswith("To match it, random needs more than 16 labels.") == says_so


def test_where_random_labels_win_the_answer_says_so(rigged):
    scores = {"random": 0.8, "mfl": 0.5, "kmeans": 0.79}
    results = rigged(lambda cell: scores[cell["method"]], methods=list(scores), models=["knn"])
    # A tie goes to fewer labels.
    (line,) = answer_lines(results)
    assert line.startswith("knn with 8 random labels: 80.0% accuracy")
    assert "The difference between kmeans and random labels, -1.0 points, is inconclusive" in line
    assert "To match it" not in line
    assert first_screen(results).startswith("Highest score: knn with 8 random labels")


@pytest.mark.slow
def test_a_setting_with_missing_trials_cannot_lead(rigged):
    whole = rigged(graded)
    lucky = next(c for c in whole.cells if (c["model"], c["method"], c["budget"]) == ("linear", "mfl", 16))
    (whole.folder / "cells" / f"{lucky['key']}.jsonl").unlink()
    text = first_screen(icl.report(whole.folder))
    assert text.startswith("Highest score so far: linear with 8 labels picked by mfl")
    assert "1 of 24 cells are not finished" in text
    assert "80.0%" not in text


@pytest.mark.slow
def test_nor_can_it_in_a_suite(light_embedder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = {"task": str(SUPPORT_TASK), "data": {"train": str(POOL_CSV), "test": str(TEST_CSV)}}
    study = {"tasks": [task | {"as": "a"}, task | {"as": "b", "pool_size": 60}], "embedder": light_embedder}
    whole = icl.run(study | {"methods": ["random"], "budgets": [1, 50], "models": ["knn"]}, progress=False)
    assert answer_lines(whole)[0].startswith("knn with 50 random labels")
    for cell in whole.cells:
        if cell["budget"] == 50 and cell["seed"]:
            (whole.folder / "cells" / f"{cell['key']}.jsonl").unlink()
    assert icl.report(whole.folder).conclusion.startswith(
        "So far, in an unfinished run: knn with 1 random label:"
    )


def test_a_budget_that_takes_the_whole_pool_is_only_a_ceiling(rigged):
    def accuracy(cell):
        return 0.9 if cell["labels"] == 80 else 0.5

    (line,) = answer_lines(rigged(accuracy, budgets=[8, 1000], methods=["mfl"], models=["knn"]))
    assert line.startswith("knn with 8 labels picked by mfl")
    results = rigged(accuracy, budgets=[1000], methods=["mfl"], models=["knn"])
    assert first_screen(results).startswith("Highest score: knn with all 80 labels")
    assert "Which method and model all-labels" in first_screen(results)


def test_a_gain_at_the_best_budget_does_not_hide_the_others(rigged):
    scores = {("mfl", 8): 0.2, ("mfl", 16): 0.8, ("random", 8): 0.5, ("random", 16): 0.5}
    results = rigged(lambda cell: scores[cell["method"], cell["budget"]], models=["knn"])
    assert answer_lines(results)[0].endswith(
        "But over all the budgets its difference is +0.0 points, which is inconclusive."
    )
    assert '<p class="better">' not in html(results)


def test_what_fitting_costs_once_is_not_spread_over_the_predictions(run, scripted, light_embedder):
    llm = {
        "model": "openai:mock",
        "base_url": scripted.url,
        "price": {"input": 2, "output": 10},
        "max_context": 200,
    }
    keys = {"task": {"classes": CLASSES}, "methods": ["mfl"], "budgets": [40], "embedder": light_embedder}
    both, alone = (
        run(out=name, models=[model], **keys)
        for name, model in (("both", {"model": "hybrid", "llm": llm}), ("alone", llm))
    )
    ((with_fit,), (plain,)) = both.cells, alone.cells
    assert with_fit["cost"] > 3 * plain["cost"]
    assert f"${1000 * plain['cost'] / plain['n']:.2f} per 1,000 predictions" in first_screen(both)
    assert f"Fitting takes ${with_fit['cost'] - plain['cost']:.4f} more, once." in first_screen(both)


def test_where_lower_is_better_the_lowest_leads(run, light_embedder, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def errors(outputs, golds):\n    return sum(map(str.__ne__, outputs, golds))"
    )
    rows = [(f"{'ab'[number % 2] * 9} {number}", "ab"[number % 2]) for number in range(60)]
    data = {"train": str(write_table(tmp_path / "rows.csv", ["text", "label"], rows))}
    keys = {"task": {"classes": ["a", "b"]}, "data": data, "test_share": 0.5, "embedder": light_embedder}
    results = run(**keys, budgets=[1, 10], methods=["mfl"], metrics=["mine:errors"])
    assert answer_lines(results)[0].startswith("knn with 10 labels picked by mfl: 0 mine:errors")
    assert "In mine:errors, lower is better." in first_screen(results)


def test_one_setting_is_chosen_for_all_test_sets(rigged):
    def accuracy(cell):
        return {"mfl": (0.9, 0.2), "random": (0.6, 0.7)}[cell["method"]][cell["test_set"] == "held"]

    data = {"train": str(POOL_CSV), "test": {"usual": str(TEST_CSV), "held": str(POOL_CSV)}}
    conclusion = rigged(accuracy, data=data, models=["knn"], budgets=[8]).conclusion
    _, usual, held = conclusion.split("knn with 8 random labels: ")
    assert usual.startswith("60.0% accuracy on the test set 'usual'")
    assert "mfl is 30.0 points better than random labels" in usual
    assert "mfl is 50.0 points worse than random labels" in held


def test_cost_is_that_of_a_thousand_predictions(run, scripted, light_embedder, tmp_path):
    model = {
        "model": "openai:mock",
        "base_url": scripted.url,
        "price": {"input": 2, "output": 10},
        "max_context": 200,
    }
    task = {"classes": CLASSES}
    results = run(task=task, models=[model], methods=["mfl"], seeds=[0, 1], embedder=light_embedder)
    dollars = 1000 * sum(cell["cost"] for cell in results.cells) / sum(cell["n"] for cell in results.cells)
    assert dollars > 0.1
    assert f"${dollars:.2f} per 1,000 predictions" in first_screen(results)


@pytest.mark.slow
def test_a_caveat_stands_beside_what_it_qualifies(rigged):
    results = rigged(graded)
    for model, status in ("linear", "refused"), ("knn", "invalid"):
        cell = next(cell for cell in results.cells if cell["model"] == model)
        path = results.folder / "cells" / f"{cell['key']}.jsonl"
        path.write_text(path.read_text().replace('"status": "ok"', f'"status": "{status}"', 1))
    results = icl.report(results.folder)
    other, leading = (text for text in results.warnings if "predictions" in text)
    cards, table = part(results, "<h1>", "<h3>Each model"), part(results, '<h2 id="table"', '<h2 id="errors"')
    assert (leading in cards, other in cards) == (True, False)
    assert (leading in table, other in table) == (True, True)


def test_the_main_table_has_a_column_for_each_budget(rigged):
    results = rigged(graded, budgets=["all", 16, 8], models=["knn"])
    text = part(results, '<h2 id="table"', "Scores are accuracy")
    assert "modelmethod8 labels16 labelsall labelsmean difference from random95% intervalverdict" in text
    assert re.search(r"knnrandom30.0 40.0 80.0 mfl60.0 \+30.070.0 \+30.080.0\+30.0\+\S+ to \+\S+better", text)
    assert html(results).count('<small class="difference better"') == 2


def test_errors_are_grouped_by_their_classes_over_all_replicates(run, light_embedder):
    study = {"embedder": light_embedder, "methods": ["mfl"], "test_size": 100}
    results = run(**study, seeds=None, replicates=4)
    rows = [row for cell in results.cells for row in stored_rows(results, cell)]
    pairs = Counter((row["gold"], row["output"]) for row in rows if row["gold"] != row["output"])
    text = part(results, '<h2 id="errors"', '<h2 id="study"')
    assert f"knn, mfl, 12 labels: {pairs.total()} of 100 rows not right" in text
    listed = re.findall(r"(\w+) taken for (\w+) \S (\d+)", text)
    assert [int(count) for *_, count in listed] == [count for _, count in pairs.most_common(12)]
    assert all(pairs[gold, got] == int(count) for gold, got, count in listed)
    assert re.search(rf"Rarer mistakes \S {pairs.total() - sum(int(n) for *_, n in listed)} ", text)
    worst, wrong = Counter(gold for gold, _ in pairs.elements()).most_common(1)[0]
    count = sum(row["gold"] == worst for row in rows)
    assert re.search(rf"right % {worst}[a-z]+{count}{wrong}{100 * (count - wrong) / count:.0f} ", text)


def test_each_setting_has_one_list_of_errors_and_the_best_come_first(rigged):
    titles = re.findall(r'class="errors"[^>]*><summary>(.*?), seed 0', html(rigged(graded)))
    assert titles[:2] == ["linear, mfl, 16 labels", "knn, mfl, 16 labels"]
    assert len(titles) == len(set(titles)) == 8


@pytest.mark.slow
@pytest.mark.real_plots
def test_with_many_methods_only_the_baseline_and_the_best_have_a_band(rigged):
    methods = ["mfl", "random", "kmeans", "diversity", "typiclust"]
    results = rigged(
        lambda cell: 0.9 if cell["method"] == "diversity" else 0.4, methods=methods, models=["knn"]
    )
    (plot,) = results.folder.glob("report/plots/*.svg")
    styles = [node.get("style", "") for node in ElementTree.parse(plot).iter()]
    # Matplotlib's second and fourth colours.
    assert [style.split(";")[0] for style in styles if "opacity: 0.14" in style] == [
        "fill: #ff7f0e",
        "fill: #d62728",
    ]


@pytest.mark.slow
def test_with_one_budget_each_retrievers_point_looks_different(run, tiny, monkeypatch):
    curves, plot = [], Axes.plot
    monkeypatch.setattr(Axes, "plot", lambda *data, **style: (curves.append(style), plot(*data, **style))[1])
    run(models=[tiny()], retrieval=["similar", "random"], test_size=2)
    assert len({(style["color"], style["marker"]) for style in curves}) == len(curves) == 4


def test_without_diagnostics_there_is_no_table_of_selections(rigged):
    results = rigged(graded, models=["knn"], budgets=[8])
    assert "Selections" not in html(results) + (results.folder / "report" / "tables.md").read_text()
    assert "the same 100 test rows. A pool has" in part(results, '<h2 id="study"', "</main>")


@pytest.mark.needs("chromium", "Chromium")
@pytest.mark.slow
def test_a_phone_shows_the_score_at_once_and_headings_stand_over_their_scores(rigged):
    results = rigged(graded)
    with sync_playwright() as playwright:
        arguments = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)
        page = browser.new_page(viewport={"width": 360, "height": 560})
        page.set_content(html(results))
        score = page.locator(".figure", has_text="80.0%").bounding_box()
        right_edge = """element => {
            const range = document.createRange();
            range.selectNode(element.firstChild);
            return range.getBoundingClientRect().right;
        }"""
        table = page.locator("#table + .scroll")
        cells = table.locator("th", has_text="16 labels"), table.locator("td:text-is('80.0')")
        edges = {round(cell.evaluate(right_edge)) for cell in cells}
        page_width = page.evaluate("document.documentElement.scrollWidth")
    assert score["y"] + score["height"] < 280
    assert (len(edges), page_width) == (1, 360)
