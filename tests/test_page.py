"""The labelling page, in a real browser."""

import json
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from bank_helpers import CLASSES, GOLD, label_pending
from playwright.sync_api import expect, sync_playwright
from served_bank import eventually, hashed_bank, light_bank, log_lines, served
from test_finding import WORDS, topics

pytestmark = [
    pytest.mark.slow,
    pytest.mark.needs("chromium", "Chromium"),
    pytest.mark.filterwarnings("ignore::icl.Notice"),
]
MARKUP = "<img src=x onerror=alert(1)></li>{{ 7 * 7 }}&amp;"
PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
TOKEN = "a-token-for-the-tests"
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

    def open_page(server, name="Ann", beside=None, query="", **options):
        """`beside` is a page of the browser in which it is another tab."""
        page = (beside.context if beside else browser.new_context(**options)).new_page()
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("request", lambda request: request.url.startswith(server.url) or problems.append(request))
        # A page's first route takes effect a moment late, and could miss the request that a test is after.
        page.route("**/no-such-address", lambda request: request.abort())
        page.goto(server.url + query)
        if name:
            expect(page.get_by_label("Your name", exact=True)).to_be_focused()
            page.keyboard.type(f"{name}\n")
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert problems == []


def current_id(page):
    """Waits until the text takes an answer."""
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


def read_first(page):
    """What has just appeared takes no answer."""
    expect(page.locator("[aria-busy]")).to_have_count(0)


@contextmanager
def held_back(page, route):
    """The next request to it reaches the server, and its reply arrives only after the block."""
    held = []

    def hold(request):
        if held:
            return request.fallback()
        held.append([request])
        return held[0].append(request.fetch())

    def wait_for_server():
        # Playwright calls `hold` only during another call.
        eventually(lambda: page.evaluate("0") or (held and held[0][1:]))

    page.route(f"**/api/{route}?*", hold)
    yield wait_for_server
    wait_for_server()
    request, response = held[0]
    request.fulfill(response=response)


def assert_fits_the_screen(page):
    is_cut = """() => [...document.querySelectorAll("html, nav, dialog, .table, button")]
        .filter((node) => node.scrollWidth > node.clientWidth + 1 || node.getBoundingClientRect().right > 360)
        .map((node) => node.outerHTML.slice(0, 80))"""
    assert page.evaluate(is_cut) == []


def go_to(page, view):
    page.get_by_role("link", name=view, exact=True).press("Enter")


def labels(bank):
    return {demo.example.id: demo.output for demo in bank.demonstrations}


def test_labelling_skipping_and_undoing_from_the_keyboard(tmp_path, visit):
    rows = [(f"m{n}", text, f"day {n}") for n, text in enumerate(list(GOLD)[:40])]
    classes = [*CLASSES, *(f"card_topic_{first}{second}" for first in "abcdefghi" for second in "abcdefgh")]
    bank = hashed_bank(tmp_path, rows, ("id", "text", "when"), keep=["when"], classes=classes)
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
        current_id(page)
        page.keyboard.down("5")
        expect(page.locator("#progress")).to_contain_text("7 by you")
        current_id(page)
        page.keyboard.down("5")
        page.keyboard.up("5")
        move_on(page, "Alt+s")
    assert len(labels(bank)) == 7
    assert labels(bank).items() > expected.items()


def test_a_suggestion_is_optional_and_recorded(tmp_path, visit):
    bank = hashed_bank(tmp_path)
    with served(bank) as server:
        page = visit(server)
        move_on(page, "1")
        current_id(page)
        page.keyboard.press("Alt+g")
        suggested = []
        for key in "Enter", "1":
            suggested.append(page.locator("#suggestion strong").inner_text())
            if key == "1":
                # It has been seen, whatever they do next.
                page.keyboard.press("Alt+g")
                page.reload()
                expect(page.locator("#suggestion strong")).to_have_text(suggested[1])
            move_on(page, key)
        page.keyboard.press("Alt+g")
        expect(page.locator("#suggestion")).to_have_text("No suggestion for this text.")
        move_on(page, "1")
    lines = log_lines(bank)
    assert [line.get("suggestion") for line in lines] == [None, *suggested, None]
    assert (lines[1]["label"], lines[3]["holdout"]) == (suggested[0], True)


def test_nothing_is_lost_or_doubled_when_the_server_goes_away(tmp_path, visit):
    bank, other = hashed_bank(tmp_path), hashed_bank(tmp_path, name="other")
    with served(bank) as server:
        page = visit(server)
        first = current_id(page)
        server.kill()
        page.keyboard.type("12")
        expect(page.locator("#offline")).to_contain_text(f"Waiting to be saved: {CLASSES[0]}, for")
        expect(page.get_by_role("combobox")).to_be_disabled()
        assert (current_id(page), log_lines(bank)) == (first, [])
        server.start(other)
        expect(page.locator("#offline")).to_contain_text("Another bank")
        server.kill()
        server.start()
        expect(page.locator("#current")).not_to_have_attribute("data-id", first)
        expect(page.locator("#offline")).to_be_hidden()
        current_id(page)
        # The answer arrives, and its reply is lost.
        page.route("**/api/answer?*", lambda route: (route.fetch(), route.abort()), times=1)
        second, third = move_on(page, "3"), current_id(page)
        # An answer outlasts its tab.
        page.route("**/api/answer?*", lambda route: route.abort())
        page.keyboard.press("4")
        expect(page.locator("#offline")).to_be_visible()
        page.close()
        page = visit(server, None, beside=page)
        expect(page.locator("#last-answer")).to_have_text(f"Saved: {CLASSES[3]}")
        assert current_id(page) != third
    assert log_lines(other) == []
    assert [(line["id"], line["label"]) for line in log_lines(bank)] == [
        (first, CLASSES[0]),
        (second, CLASSES[2]),
        (third, CLASSES[3]),
    ]


def test_a_dialog_writes_once_or_is_cancelled_while_the_server_hangs_or_is_down(tmp_path, visit):
    bank = hashed_bank(tmp_path)
    with served(bank, "--holdout-share", "0") as server:
        page = visit(server)
        first, dialog = current_id(page), page.get_by_role("dialog")
        with server.hanging():
            page.keyboard.press("Alt+n")
            page.keyboard.type("unwanted\n")
            expect(page.locator("#offline")).to_contain_text("not answering")
            dialog.get_by_role("button", name="Cancel").click()
        server.kill()
        page.keyboard.press("Alt+n")
        expect(dialog.get_by_role("button", name="Add and label this text")).to_be_visible()
        page.keyboard.type("refund\n\n")
        server.start()
        expect(page.locator("#last-answer")).to_have_text("Saved: refund")
        assert (list(bank.task.classes), labels(bank)) == ([*CLASSES, "refund"], {first: "refund"})
        go_to(page, "Earlier")
        page.get_by_role("button", name="Change", exact=True).click()
        server.kill()
        page.keyboard.type("login\ndamage\n")
        expect(dialog).to_contain_text("Saving: login")
        expect(dialog.get_by_role("combobox")).to_be_disabled()
        page.keyboard.press("Escape")
        page.get_by_role("button", name="Change", exact=True).click()
        page.keyboard.type("privacy\n")
        server.start()
        expect(page.locator(".answers .chip")).to_have_text("privacy")
        # Cancel may come too late, and then the page says so.
        page.get_by_role("button", name="Change", exact=True).click()
        with held_back(page, "correction") as wait_for_server:
            page.keyboard.type("billing\n")
            wait_for_server()
            page.keyboard.press("Escape")
        expect(page.locator("#notices")).to_contain_text("Saved before you cancelled it: billing")
    assert [line["label"] for line in log_lines(bank)[1:]] == ["refund", "privacy", "billing"]


def test_two_tabs_keep_their_names_and_a_second_person_needs_the_token(tmp_path, visit):
    bank = hashed_bank(tmp_path, list(enumerate(list(GOLD)[:3])))
    with served(bank, "--holdout-share", "0", ICL_TOKEN=TOKEN) as server:
        ann = visit(server, query=f"/?token={TOKEN}")
        text = current_id(ann)
        twin, bo = visit(server, None, beside=ann), visit(server, None, beside=ann)
        bo.get_by_role("button", name="Ann").click()
        bo.keyboard.type("Bo\n")
        assert current_id(bo) != text
        ann.reload()
        assert (current_id(ann), ann.locator("#annotator").inner_text()) == (text, "Ann")
        move_on(ann, "1")
        assert current_id(twin) == text
        twin.keyboard.press("2")
        expect(twin.get_by_role("main")).to_contain_text(f"has meanwhile become {CLASSES[0]}")
        assert labels(bank) == {text: CLASSES[0]}
        read_first(twin)
        move_on(twin, "2")
        cy = visit(server, "Cy", query=f"/?token={TOKEN}", **PHONE)
        expect(cy.locator("#current")).to_contain_text("Reserved for other people: 2 texts")
        bank.label({(ruled := current_id(bo)): "login"}, annotator="Di", ruling=True)
        bo.context.clear_cookies()
        bo.keyboard.press("1")
        expect(bo.locator("#offline")).to_contain_text("wants its token")
        visit(server, None, beside=bo, query=f"/?token={TOKEN}").close()
        expect(bo.locator("#last-answer")).to_contain_text(
            "not count. What counts is login, the ruling of Di"
        )
    assert labels(bank) == {text: CLASSES[1], ruled: "login"}
    assert [line["annotator"] for line in log_lines(bank)] == ["Ann", "Ann", "Di", "Bo"]


# From the page's own timers, which keep their order however busy the machine is.
PRESS_AS_THE_NEXT_TEXT_APPEARS = """() => new MutationObserver(async (_, observer) => {
    observer.disconnect();
    for (const keys of [{key: "Enter"}, {key: "s", altKey: true}]) {
        await new Promise((resolve) => setTimeout(resolve, 200));
        document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {...keys, bubbles: true}));
    }
}).observe(document.getElementById("current"), {childList: true})"""


def test_no_tag_that_was_typed_is_lost_and_no_key_answers_an_unread_text(tmp_path, visit):
    bank = hashed_bank(tmp_path, multi_label=True)
    with served(bank, "--holdout-share", "0") as server:
        page = visit(server)
        first, chosen = current_id(page), page.locator(".chosen .chip")
        page.keyboard.type("1priv")
        page.evaluate(PRESS_AS_THE_NEXT_TEXT_APPEARS)
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#last-answer")).to_have_text(f"Saved: {CLASSES[0]}, privacy")
        second = current_id(page)
        with held_back(page, "answer"):
            page.keyboard.type("\n\nlog\n\ndam")
            expect(page.locator("#last-answer")).to_have_text("Saving: no tags")
        expect(page.get_by_role("combobox")).to_have_value("dam")
        bank.rename_class("login", "account")
        bank.add_class("login")
        page.reload()
        expect(chosen).to_have_text(["account"])
        third = current_id(page)
        move_on(page, "Alt+z")
        move_on(page, "Enter")
        assert current_id(page) == third
        bank.rename_class("account", "access")
        move_on(page, "Enter", "Enter")
    assert labels(bank) == {first: [CLASSES[0], "privacy"], second: [], third: ["damage", "access"]}


def test_classes_are_added_renamed_and_merged_and_markup_stays_text(tmp_path, visit):
    rows = [(f"{MARKUP}{n}", f"{MARKUP} {text}", MARKUP) for n, text in enumerate(list(GOLD)[:30])]
    bank = hashed_bank(tmp_path, rows, ("id", "text", MARKUP), keep=[MARKUP], classes=None, open_classes=True)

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
        read_first(page)
        move_on(page, "Enter")
        assert list(labels(bank).values()) == [MARKUP, "billing", "biling"]
        go_to(page, "Classes")
        page.get_by_label("Edit biling").click()
        page.get_by_role("dialog").get_by_label("Name").fill("billing")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("cannot be undone")
        read_first(page)
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("cannot be undone")
        assert "biling" in bank.task.classes
        page.get_by_role("button", name="Merge biling into billing").click()
        expect(page.get_by_label("Edit biling")).to_have_count(0)
        page.get_by_label("Edit billing").click()
        page.get_by_role("dialog").get_by_label("Name").fill("money")
        bank.describe_class("billing", MARKUP)
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("has changed meanwhile")
        expect(page.get_by_label("Description")).to_have_value(MARKUP)
        page.get_by_label("Description").fill(f"{MARKUP}.")
        page.keyboard.press("Enter")
        expect(page.get_by_role("row", name="money")).to_have_text(f"money{MARKUP}.20Edit")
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
        {"money": f"{MARKUP}."},
    )


def test_earlier_labels_are_found_and_corrected_and_conflicts_settled(tmp_path, visit):
    bank = hashed_bank(tmp_path)
    bank.label({f"m{n}": "login" for n in range(60)}, annotator="Ann")
    bank.label({"m0": "billing", "m1": "billing", "m60": "billing"}, annotator="Bo")
    with served(bank) as server:
        page = visit(server)
        go_to(page, "Earlier")
        rows = page.locator(".answers > li")
        expect(rows).to_have_count(50)
        bank.label({"m61": "login"}, annotator="Bo")
        page.get_by_role("button", name="Show more").click()
        expect(rows).to_have_count(62)
        assert len(set(rows.locator(".text").all_inner_texts())) == 62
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
        page.get_by_role("button", name="Bo: billing").first.focus()
        page.keyboard.down("Enter")
        expect(rows).to_have_count(1)
        read_first(page)
        page.keyboard.down("Enter")
        page.keyboard.up("Enter")
        page.get_by_role("button", name="Undo").click()
        expect(rows).to_have_count(2)
        read_first(page)
        bank.label({"m1": "privacy"}, annotator="Cy", ruling=True)
        page.get_by_role("button", name="Ann: login").first.press("Enter")
        expect(page.get_by_role("main")).to_contain_text("What counts is privacy, the ruling of Cy")
        go_to(page, "Earlier")
        page.get_by_label("Search").fill(list(GOLD)[1])
        expect(rows.locator(".hint")).to_have_text(["ruling by Cy · Ann: login · Bo: billing"])
        page.get_by_role("button", name="Change", exact=True).click()
        page.keyboard.type("damage\n")
        expect(page.locator("#last-change")).to_contain_text("does not count")
        go_to(page, "Conflicts")
        expect(rows.first).to_contain_text("counts for now: ruling by Cy")
        page.get_by_role("button", name="Ann: damage").press("Enter")
        expect(rows).to_have_count(1)
        page.get_by_role("button", name="Another label").click()
        page.get_by_role("option", name="damage").click()
        expect(page.get_by_role("main")).to_contain_text("No annotators differ")
    assert [labels(bank)[key] for key in ("m0", "m1", "m7", "m60")] == [
        "damage",
        "damage",
        "cancel",
        "cancel",
    ]
    assert [(line["id"], line["label"], line.get("ruling", False)) for line in log_lines(bank)[64:]] == [
        ("m7", "cancel", False),
        ("m60", "cancel", True),
        ("m1", "billing", True),
        ("m1", None, True),
        ("m1", "privacy", True),
        ("m1", "damage", False),
        ("m1", "damage", True),
        ("m0", "damage", True),
    ]


def test_the_status_and_a_trial_on_a_phone_and_read_only(tmp_path, visit):
    bank = hashed_bank(tmp_path)
    bank.select(32)
    bank.select(40, holdout=True)
    label_pending(bank)
    status, query = bank.status(), "I was charged twice"
    (prediction,) = bank.predictor().predict([query])
    with served(bank, "--read-only") as server:
        page = visit(server, None, **PHONE)
        expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Status", "Try"])
        expect(page.locator(".figure").first).to_have_text(f"{status.estimate['value']:.1%}")
        expect(page.locator("svg circle")).to_have_count(len(status.learning_curve))
        assert page.evaluate("() => document.documentElement.scrollWidth") == 360
        assert_fits_the_screen(page)
        go_to(page, "Try")
        page.get_by_role("button", name="Predict").tap()
        expect(page.locator("#result")).to_contain_text("The text is empty")
        page.get_by_label("A text to try").fill("An earlier query, about my password")
        with held_back(page, "trial") as wait_for_server:
            page.keyboard.press("Enter")
            wait_for_server()
            page.get_by_label("A text to try").fill(query)
            page.keyboard.press("Enter")
            expect(page.locator("#result .figure")).to_have_text(prediction.output)
        texts = {demo.example.id: demo.example.text for demo in bank.demonstrations}
        expect(page.locator("#result .text")).to_have_text(
            [texts[key] for key in prediction.demonstration_ids[::-1]]
        )
    with served(bank, "--read-only", "--precision", "0.99") as server:
        assert "cannot show the precision" in server.api("trial", query=query)["reason"]


def test_the_status_keeps_its_counts_if_the_model_fails_and_a_suspect_can_be_confirmed(tmp_path, visit):
    gold = topics(billing=30, delivery=30, fraud=30)
    bank = hashed_bank(tmp_path, list(enumerate(gold)), classes=list(WORDS))
    bank.select(10, holdout=True)
    bank.select(80, "random")
    labels = {example.id: gold[example.text] for example in bank.pending}
    bank.label(labels)
    # Its id is a part of others.
    flipped = next(demo for demo in bank.demonstrations if len(demo.example.id) == 1)
    bank.label({flipped.example.id: next(name for name in WORDS if name != flipped.output)})
    with served(bank, "--model", "toy_parts:Failing") as server:
        page = visit(server)
        go_to(page, "Status")
        expect(page.get_by_role("alert").filter(has_text="The server is down.")).to_be_visible()
        expect(page.locator(".figure").last).to_have_text("80")
        page.get_by_role("link", name=flipped.example.text, exact=True).click()
        expect(page.locator(".answers .text")).to_have_text([flipped.example.text])
        go_to(page, "Status")
        page.get_by_role("button", name="It is right").click()
        expect(page.get_by_text("Confirmed")).to_be_visible()
    assert bank.status().suspects == []


def test_a_form_on_a_phone_shows_its_rules_and_every_problem_and_keeps_what_is_typed(tmp_path, visit):
    fields = {f"note {n}": {"type": "string"} for n in range(6)} | {
        "people": {"type": "integer", "minimum": 1, "maximum": 9, "description": "How many come."},
        "day": {"type": "string", "format": "date"},
    }
    schema = {"type": "object", "properties": fields, "required": ["day"]}
    bank = hashed_bank(tmp_path, list(enumerate(list(GOLD)[:12])), classes=None, schema=schema)
    with served(bank) as server:
        page = visit(server, **PHONE)
        current_id(page)
        people, day = page.get_by_label("people"), page.get_by_label("day")
        expect(people).to_have_accessible_description(
            "How many come. optional, a whole number, at least 1, at most 9"
        )
        people.fill("12")
        page.get_by_label("note 0").press("Enter")
        expect(page.locator(".fields .error:not(:empty)")).to_have_text(
            ["12 is greater than the maximum of 9.", "It is required."]
        )
        expect(people).to_be_in_viewport()
        assert_fits_the_screen(page)
        page.reload()
        expect(people).to_have_value("12")
        current_id(page)
        people.fill("3 ")
        day.fill(" 2026-05-01")
        with held_back(page, "answer"):
            page.keyboard.type("\nsoup\tbread")
        expect(page.get_by_label("note 1")).to_have_value("bread")
        expect(page.locator("#last-answer")).to_be_visible()
        move_on(page, "Alt+z")
        expect(people).to_have_value("3 ")
        move_on(page, "Enter")
        expect(page.get_by_label("note 0")).to_have_value("soup")
    assert list(labels(bank).values()) == [{"people": 3, "day": "2026-05-01"}]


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
    bank = hashed_bank(tmp_path, list(enumerate(list(GOLD)[:12])), **task)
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
    bank = hashed_bank(
        tmp_path, [("Wet?", "rain", "sun")], ("q", "a", "b"), text=None, classes=None, task=task
    )
    with served(bank) as server:
        page = visit(server)
        move_on(page, "2")
        expect(page.locator("#current")).to_contain_text("Nothing is left")
    assert list(labels(bank).values()) == ["sun"]


def test_a_double_click_labels_one_text(tmp_path, visit):
    bank = hashed_bank(tmp_path)
    with served(bank) as server:
        page = visit(server)
        current_id(page)
        page.get_by_role("option", name="login").click()
        expect(page.locator("#progress")).to_contain_text("1 by you")
        current_id(page)
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        move_on(page, "1")
    assert [line["label"] for line in log_lines(bank)] == ["login", CLASSES[0]]


def test_typed_words_survive_an_undo_and_another_view(tmp_path, visit):
    bank = hashed_bank(tmp_path, classes=None)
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
        with page.expect_response("**/api/trial?*") as reply:
            page.get_by_label("A text to try").fill(query)
            page.keyboard.press("Enter")
        expect(page.locator("#result .figure")).to_have_text(predictor.predict([query])[0].output)
        seen = page.locator("body").inner_text() + reply.value.text()
    assert [demo for demo in bank.demonstrations if demo.example.text in seen] == []


def test_a_hunt_starts_and_ends_from_the_keyboard_and_outlasts_a_reload(tmp_path, visit):
    gold = topics(billing=30, delivery=30, fraud=10)
    bank = hashed_bank(tmp_path, list(enumerate(gold)), classes=list(WORDS))
    with served(bank, "--holdout-share", "0") as server:
        page = visit(server)
        current_id(page)
        page.keyboard.press("Alt+h")
        page.get_by_role("combobox", name="Class", exact=True).select_option("fraud")
        page.get_by_role("button", name="Start the hunt").click()
        expect(page.locator("#hunt")).to_contain_text("Hunting for fraud: 0 found.")
        move_on(page, "Alt+s")
        page.reload()
        assert list(gold.values())[int(move_on(page, "3"))] == "fraud"
        expect(page.locator("#hunt")).to_contain_text("1 found. It is too early to say how many are left.")
        page.keyboard.press("Alt+h")
        expect(page.locator("#hunt")).to_be_hidden()
