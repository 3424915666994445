"""The labelling page, in a real browser."""

import json
import shutil
from types import SimpleNamespace

import pytest
from bank_helpers import CLASSES, GOLD, label_pending
from playwright.sync_api import expect, sync_playwright
from served_bank import light_bank, log_lines, served

pytestmark = [
    pytest.mark.slow,
    pytest.mark.needs("chromium", "Chromium"),
    pytest.mark.filterwarnings("ignore::icl.Notice"),
]
MARKUP = "<img src=x onerror=alert(1)></li>{{ 7 * 7 }}&amp;"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop in this thread, which must be gone before other tests run."""
    with sync_playwright() as playwright:
        arguments = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)


@pytest.fixture
def visit(browser):
    """Opens the page under a name. No visit may cause a script's error, an alert, or a request elsewhere."""
    problems = []

    def open_page(server, name="Ann", **options):
        page = browser.new_context(**options).new_page()
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("request", lambda request: request.url.startswith(server.url) or problems.append(request))
        page.goto(server.url)
        if name:
            expect(page.get_by_label("Your name", exact=True)).to_be_focused()
            page.keyboard.type(f"{name}\n")
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert problems == []


def current_id(page):
    return page.locator("#current[data-id]").get_attribute("data-id")


def move_on(page, *keys, typed=""):
    """Answers, waits for the next text, and gives the id of the one before."""
    before = current_id(page)
    for character in typed:
        (page.keyboard.press if character == "\t" else page.keyboard.type)(character.replace("\t", "Tab"))
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#current")).not_to_have_attribute("data-id", before)
    return before


def go_to(page, view):
    page.get_by_role("link", name=view, exact=True).press("Enter")


def labels(bank):
    return {demo.example.id: demo.output for demo in bank.demonstrations}


def test_labelling_skipping_and_undoing_from_the_keyboard(tmp_path, visit):
    rows = [(f"m{n}", text, f"day {n}") for n, text in enumerate(list(GOLD)[:40])]
    classes = [*CLASSES, *(f"card_topic_{first}{second}" for first in "abcdefghi" for second in "abcdefgh")]
    bank = light_bank(tmp_path, rows, ("id", "text", "when"), keep=["when"], classes=classes)
    with served(bank, "--holdout-share", "0") as server:
        page = visit(server)
        _, text, when = rows[int(current_id(page)[1:])]
        expect(page.locator("#current")).to_have_text(f"{text}when{when}")
        page.keyboard.press("Enter")
        page.keyboard.type("nothing like it\n")
        page.keyboard.press("Escape")
        expected = {
            move_on(page, "2"): classes[1],
            move_on(page, typed="priv\n"): "privacy",
            move_on(page, typed="top hc\n"): "card_topic_hc",
            move_on(page, "ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp", "Enter"): classes[1],
        }
        mistake, skipped = move_on(page, "1"), move_on(page, "Alt+s")
        assert log_lines(bank)[-1]["skipped"]
        move_on(page, "Alt+z")
        assert current_id(page) == skipped
        move_on(page, "Alt+z")
        assert (current_id(page), labels(bank)) == (mistake, expected)
        page.reload()
        assert move_on(page, "3") == mistake
        assert current_id(page) == skipped
        page.locator("#current").click()
        expected |= {mistake: classes[2], move_on(page, "4"): classes[3]}
        # A key that is held down labels one text.
        page.keyboard.down("5")
        expect(page.locator("#progress")).to_contain_text("7 by you")
        page.keyboard.down("5")
        page.keyboard.up("5")
        move_on(page, "Alt+s")
    assert len(labels(bank)) == 7
    assert labels(bank).items() > expected.items()


def test_a_suggestion_is_optional_and_recorded(tmp_path, visit):
    bank = light_bank(tmp_path)
    with served(bank) as server:
        page = visit(server)
        move_on(page, "1")
        page.keyboard.press("Alt+g")
        suggested = []
        for key in "Enter", "1":
            suggested.append(page.locator("#suggestion strong").inner_text())
            move_on(page, key)
        expect(page.locator("#suggestion")).to_have_text("No suggestion for this text.")
        move_on(page, "1")
    lines = log_lines(bank)
    assert [line.get("suggestion") for line in lines] == [None, *suggested, None]
    assert (lines[1]["label"], lines[3]["holdout"]) == (suggested[0], True)


def test_nothing_is_lost_or_doubled_when_the_server_goes_away(tmp_path, visit):
    bank = light_bank(tmp_path)
    with served(bank) as server:
        page = visit(server)
        first = current_id(page)
        server.kill()
        page.keyboard.type("12")
        expect(page.locator("#offline")).to_be_visible()
        assert (current_id(page), log_lines(bank)) == (first, [])
        server.start()
        expect(page.locator("#current")).not_to_have_attribute("data-id", first)
        expect(page.locator("#offline")).to_be_hidden()
        current_id(page)
        # The answer arrives, and its reply is lost.
        page.route("**/api/answer", lambda route: (route.fetch(), route.abort()), times=1)
        second = move_on(page, "3")
    assert [(line["id"], line["label"]) for line in log_lines(bank)] == [
        (first, CLASSES[0]),
        (second, CLASSES[2]),
    ]


def test_classes_are_added_renamed_and_merged_and_markup_stays_text(tmp_path, visit):
    rows = [(f"{MARKUP}{n}", f"{MARKUP} {text}", MARKUP) for n, text in enumerate(list(GOLD)[:30])]
    bank = light_bank(tmp_path, rows, ("id", "text", MARKUP), keep=[MARKUP], classes=None, open_classes=True)

    def add_class(name):
        current_id(page)
        page.keyboard.type(name)
        page.keyboard.press("Alt+n")
        expect(page.get_by_role("dialog").get_by_label("Name")).to_have_value(name)

    with served(bank, "--holdout-share", "0") as server:
        page = visit(server, MARKUP)
        for name in MARKUP, "billing":
            add_class(name)
            move_on(page, "Enter")
        add_class("biling")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("resembles the class billing")
        move_on(page, "Enter")
        assert list(labels(bank).values()) == [MARKUP, "billing", "biling"]
        go_to(page, "Classes")
        page.get_by_label("Edit biling").click()
        page.get_by_role("dialog").get_by_label("Name").fill("billing")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("cannot be undone")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Edit biling")).to_have_count(0)
        page.get_by_label("Edit billing").click()
        page.get_by_role("dialog").get_by_label("Name").fill("money")
        page.get_by_label("Description").fill(MARKUP)
        page.keyboard.press("Enter")
        expect(page.get_by_role("row", name="money")).to_have_text(f"money{MARKUP}2Edit")
        for view in "Label", "Earlier", "Classes", "Status", "Try":
            go_to(page, view)
            if view == "Try":
                page.get_by_label("A text to try").fill(MARKUP)
                page.keyboard.press("Enter")
            expect(page.locator("[aria-current]")).to_have_text(view)
            expect(page.get_by_role("main")).to_contain_text(MARKUP)
            assert page.locator("img").count() == 0
    assert (list(labels(bank).values()), bank.task.descriptions) == (
        [MARKUP, "money", "money"],
        {"money": MARKUP},
    )


def test_earlier_labels_are_found_and_corrected_and_conflicts_settled(tmp_path, visit):
    bank = light_bank(tmp_path)
    bank.label({f"m{n}": "login" for n in range(60)}, annotator="Ann")
    bank.label({"m0": "billing", "m1": "billing", "m60": "billing"}, annotator="Bo")
    with served(bank) as server:
        page = visit(server)
        go_to(page, "Earlier")
        rows = page.locator(".answers > li")
        expect(rows).to_have_count(50)
        page.get_by_role("button", name="Show more").click()
        expect(rows).to_have_count(61)
        page.get_by_label("Class").select_option("billing")
        expect(rows).to_have_count(3)
        page.get_by_label("Only mine").check()
        expect(rows).to_have_count(2)
        page.reload()
        for number in 7, 60:
            page.get_by_label("Search").fill(list(GOLD)[number].upper())
            expect(rows.locator(".text")).to_have_text([list(GOLD)[number]])
            page.get_by_role("button", name="Change", exact=True).press("Enter")
            page.keyboard.type("cancel\n")
            expect(rows.locator(".chip")).to_have_text("cancel")
        go_to(page, "Conflicts")
        page.get_by_role("button", name="Ann: login").first.press("Enter")
        expect(rows).to_have_count(1)
        page.get_by_role("button", name="Another label").click()
        page.get_by_role("option", name="damage").click()
        expect(page.get_by_role("main")).to_contain_text("No annotators differ")
    assert [labels(bank)[key] for key in ("m0", "m1", "m7", "m60")] == ["damage", "login", "cancel", "cancel"]
    assert [line.get("ruling", False) for line in log_lines(bank)[-4:]] == [False, True, True, True]


def test_the_status_and_a_trial_on_a_phone_and_read_only(tmp_path, visit):
    bank = light_bank(tmp_path)
    bank.select(32)
    bank.select(40, holdout=True)
    label_pending(bank)
    status, query = bank.status(), "I was charged twice"
    (prediction,) = bank.predictor().predict([query])
    phone = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
    with served(bank, "--read-only") as server:
        page = visit(server, None, **phone)
        expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Status", "Try"])
        expect(page.locator(".figure").first).to_have_text(f"{status.estimate['value']:.1%}")
        expect(page.locator("svg circle")).to_have_count(len(status.learning_curve))
        assert page.evaluate("() => document.documentElement.scrollWidth") == 360
        go_to(page, "Try")
        page.get_by_label("A text to try").fill(query)
        page.get_by_role("button", name="Predict").tap()
        expect(page.locator("#result .figure")).to_have_text(prediction.output)
        texts = {demo.example.id: demo.example.text for demo in bank.demonstrations}
        expect(page.locator("#result .text")).to_have_text(
            [texts[key] for key in prediction.demonstration_ids[::-1]]
        )


SCHEMA = {
    "type": "object",
    "properties": {"people": {"type": "integer"}, "meal": {"enum": ["lunch", "dinner"]}},
}


@pytest.mark.parametrize(
    ("task", "refused", "typed", "label"),
    [
        ({"multi_label": True}, None, "log\n12\n", None),
        ({"multi_label": True}, None, "\n", []),
        ({"classes": None, "schema": SCHEMA}, "many\n", "4\td\n", {"people": 4, "meal": "dinner"}),
        (
            {"classes": None, "schema": {"type": "object", "properties": {"dishes": {"type": "array"}}}},
            '{"dishes": 1}\n',
            '{"dishes": ["soup"]}\n',
            {"dishes": ["soup"]},
        ),
        ({"classes": None}, "\n", "Any words\n", "Any words"),
        ({"classes": ["0", "1", "2"]}, None, "1\n", "1"),
    ],
    ids=["tags", "no tags", "fields", "json", "text", "digits"],
)
def test_each_kind_of_output(tmp_path, visit, task, refused, typed, label):
    bank = light_bank(tmp_path, list(enumerate(list(GOLD)[:12])), **task)
    with served(bank) as server:
        page = visit(server)
        current_id(page)
        if refused:
            page.keyboard.type(refused)
            expect(page.get_by_role("alert").last).not_to_be_empty()
            assert log_lines(bank) == []
            page.keyboard.press("ControlOrMeta+a")
        move_on(page, typed=typed)
    (line,) = log_lines(bank)
    assert json.dumps(line["label"]) == json.dumps([*CLASSES[:2], "login"] if label is None else label)


def test_a_choice_among_a_rows_own_options_to_the_end_of_the_pool(tmp_path, visit):
    task = {"inputs": ["q", "a", "b"], "choices": ["a", "b"]}
    bank = light_bank(
        tmp_path, [("Wet?", "rain", "sun")], ("q", "a", "b"), text=None, classes=None, task=task
    )
    with served(bank) as server:
        page = visit(server)
        move_on(page, "2")
        expect(page.locator("#current")).to_contain_text("Nothing is left")
    assert list(labels(bank).values()) == ["sun"]


def test_a_double_click_labels_one_text(tmp_path, visit):
    bank = light_bank(tmp_path)
    with served(bank) as server:
        page = visit(server)
        current_id(page)
        page.get_by_role("option", name="login").click()
        expect(page.locator("#progress")).to_contain_text("1 by you")
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        move_on(page, "1")
    assert [line["label"] for line in log_lines(bank)] == ["login", CLASSES[0]]


def test_typed_words_survive_an_undo_and_another_view(tmp_path, visit):
    bank = light_bank(tmp_path, classes=None)
    with served(bank) as server:
        page = visit(server)
        move_on(page, typed="A typo\n")
        move_on(page, "Alt+z")
        expect(page.get_by_label("The answer")).to_have_value("A typo")
        page.keyboard.type(" mended")
        go_to(page, "Earlier")
        expect(page.get_by_label("Search")).to_be_focused()
        go_to(page, "Label")
        move_on(page, "Enter")
    assert list(labels(bank).values()) == ["A typo mended"]


def test_a_saved_model_can_only_be_tried_and_shows_no_labelled_text(tmp_path, visit):
    bank = light_bank(tmp_path)
    bank.select(20, "random")
    label_pending(bank)
    predictor, query = bank.predictor(), "My password is not accepted any more"
    predictor.save(tmp_path / "model")
    with served(SimpleNamespace(path=tmp_path / "model")) as server:
        page = visit(server, name=None)
        expect(page.locator("#views").get_by_role("link")).to_have_text(["Try"])
        with page.expect_response("**/api/trial") as reply:
            page.get_by_label("A text to try").fill(query)
            page.keyboard.press("Enter")
        expect(page.locator("#result .figure")).to_have_text(predictor.predict([query])[0].output)
        seen = page.locator("body").inner_text() + reply.value.text()
    assert [demo for demo in bank.demonstrations if demo.example.text in seen] == []
