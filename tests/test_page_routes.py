"""Who gets which text from `icl serve`, and what its answers leave in the bank."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from bank_helpers import GOLD
from served_bank import eventually, hashed_bank, light_bank, log_lines, served
from test_finding import WORDS, topics

from icl.bank.bank import store_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::icl.Notice")]


def answer(server, name, example, **others):
    label = GOLD[example["fields"][0][1]]
    return server.api("answer", **{"annotator": name, "id": example["id"], "label": label} | others)[
        "example"
    ]


def label_all(server, name, most=1000):
    ids = []
    while len(ids) < most and (example := server.next_text(name)):
        ids.append(example["id"])
        answer(server, name, example)
    return ids


def test_people_at_once_share_out_the_pool_and_a_quarter_is_held_out(tmp_path):
    bank = hashed_bank(tmp_path)
    with served(bank) as server, ThreadPoolExecutor(3) as people:
        shares = list(people.map(lambda name: label_all(server, name), ["Ann", "Bo", "Cy"]))
    assert sorted(key for share in shares for key in share) == sorted(f"m{n}" for n in range(120))
    lines = log_lines(bank)
    assert Counter(line["annotator"] for line in lines) == dict(
        zip(["Ann", "Bo", "Cy"], map(len, shares), strict=True)
    )
    assert 10 <= sum(line.get("holdout", False) for line in lines[:60]) <= 20
    assert len(bank.demonstrations) == 90


def test_the_holdout_owes_nothing_to_the_labels_and_gets_no_suggestion(tmp_path):
    held_out = []
    for name, labels in ("right", {}), ("wrong", {"label": "login"}):
        bank = hashed_bank(tmp_path, name=name)
        with served(bank) as server:
            for _ in range(24):
                example = server.next_text("Ann")
                suggested = server.api("suggestion", annotator="Ann", id=example["id"])["output"]
                answer(server, "Ann", example, suggestion=suggested, **labels)
            assert (
                server.api("suggestion", annotator="Bo", id=server.next_text("Ann")["id"])["output"] is None
            )
        lines = log_lines(bank)
        assert all(line.get("holdout", False) != ("suggestion" in line) for line in lines)
        took = sum(line.get("suggestion") == line["label"] for line in lines)
        assert bank.status().suggestions == {"shown": 18, "took": took}
        held_out.append([line["id"] for line in lines if line.get("holdout")])
    assert held_out[0] == held_out[1]
    assert len(held_out[0]) == 6


def test_the_picks_are_those_of_adaptive_for_the_labels_so_far(tmp_path):
    bank, twin = light_bank(tmp_path), light_bank(tmp_path, name="twin")
    with served(bank, "--holdout-share", "0") as server:
        server.next_text("Ann")
        for one in bank, twin:
            one.label({f"m{n}": label for n, label in enumerate(list(GOLD.values())[:60])})
        on_screen = server.next_text("Ann")
        twin.skip(on_screen["id"])
        best = {example.id for example in twin.select(5).examples}
        # Each new name is given the first pick that is free.
        names = iter(range(50))
        eventually(lambda: server.next_text(f"person {next(names)}")["id"] in best)


def test_rounds_come_first_and_only_an_overlap_repeats_a_text(tmp_path):
    bank = hashed_bank(tmp_path)
    bank.select(8, annotators=["Ann", "Bo"], overlap=0.5)
    assigned = {name: [example.id for example in bank.pending_for(name)] for name in ("Ann", "Bo")}
    with served(bank, "--overlap", "0.3") as server:
        ann = label_all(server, "ann", 60)
        bo = label_all(server, "Bo")
        assert label_all(server, "Ann") != []
        # The text that stayed on Ann's screen meanwhile may be one for two people.
        assert len(label_all(server, "Bo")) <= 1
        assert label_all(server, "Cy") == []
    assert (ann[:6], bo[:6]) == (assigned["Ann"], assigned["Bo"])
    answers = Counter(line["id"] for line in log_lines(bank))
    assert (len(answers), max(answers.values())) == (120, 2)
    assert 20 < list(answers.values()).count(2) < 55


def test_a_kill_changes_no_ones_text_and_a_repeated_answer_counts_once(tmp_path):
    bank = hashed_bank(tmp_path)
    with served(bank) as server:
        label_all(server, "Ann", 3)
        ann, bo = server.next_text("Ann"), server.next_text("Bo")
        server.kill()
        server.start()
        assert server.next_text("Cy") not in (ann, bo)
        assert server.next_text("Bo") == bo
        assert answer(server, "Ann", ann) == answer(server, "Ann", ann)
    assert [line.get("holdout", False) for line in log_lines(bank)] == [False, False, False, True]


def test_it_follows_what_other_programs_do_to_the_bank(tmp_path):
    bank = hashed_bank(tmp_path, [("a", "I was charged twice")])
    with served(bank) as server:
        assert server.next_text("Ann")["id"] == "a"
        bank.label({"a": "billing"})
        bank.add("A text from elsewhere", "login")
        assert server.next_text("Ann") is None
        bank.extend({"id": ["b"], "text": ["Where is my parcel?"]})
        assert eventually(lambda: server.next_text("Ann"))["id"] == "b"
        server.api("correction", annotator="Ann", id="a", label="cancel")
        for wrong in {"label": "no such class"}, {"id": "none"}, {"annotator": " "}, {"label": ["a", "b"]}:
            body = {"annotator": "Ann", "id": "b", "label": "login"} | wrong
            assert server.client.post("/api/answer", json=body).status_code == 422
    assert [demo.output for demo in bank.demonstrations] == ["cancel", "login"]


def test_an_answer_stays_with_its_text_when_the_pool_is_replaced(tmp_path):
    bank = hashed_bank(tmp_path)
    with served(bank) as server:
        label_all(server, "Ann", 4)
        shown = server.next_text("Ann")
        assert shown["id"] not in [example.id for example in bank.select(3, seed=0).examples]
        assert not bank.status().estimate["from_earlier_pool"]
        known = {example.id for example in bank.pending} | {line["id"] for line in log_lines(bank)}
        ids = [f"m{n}" for n in range(120) if f"m{n}" not in known]
        bank.select(
            1, pool=[{"id": key, "text": text} for key, text in zip(ids, list(GOLD)[200:], strict=False)]
        )
        server.api("answer", annotator="Ann", id=shown["id"], check=shown["check"], label="login")
    assert log_lines(bank)[-1]["fields"] == dict(shown["fields"])
    assert bank.status().estimate["from_earlier_pool"]


def test_a_suggestion_outlasts_an_undo_and_a_new_browser_and_spoils_no_agreement(tmp_path):
    bank = hashed_bank(tmp_path)
    with served(bank) as server:
        shown = server.next_text("Ann")
        suggested = server.api("suggestion", annotator="Ann", id=shown["id"])["output"]
        assert server.api("next", annotator="Ann")["suggestion"] == {"output": suggested}
        answer(server, "Ann", shown, label=suggested, suggestion=suggested)
        server.api("undo", annotator="Ann", id=shown["id"])
        answer(server, "Ann", shown, label=min(set(GOLD.values()) - {suggested}))
        assert bank.status().suggestions == {"shown": 1, "took": 0}
    with served(bank, "--overlap", "1") as server:
        assert server.next_text("Bo") == shown
        for name in "Ann", "Bo":
            assert server.api("suggestion", annotator=name, id=server.next_text(name)["id"])["output"] is None


def test_a_write_is_done_once_and_only_to_what_its_sender_saw(tmp_path):
    bank = hashed_bank(tmp_path)
    with served(bank) as server:
        shown = server.next_text("Ann")
        first = {key: shown[key] for key in ("id", "check", "version")} | {
            "annotator": "Ann",
            "label": "login",
        }
        # Another person's answer neither stops hers, nor is shown to her.
        server.api("answer", **first | {"annotator": "Bo", "label": "damage"})
        saved = server.api("answer", **first, write="the-first")
        status, refusal = server.refusal("answer", **first | {"label": "cancel"})
        assert (status, "become login" in refusal["message"]) == (409, True)
        server.api("answer", **first | {"label": "cancel", "version": refusal["version"]})
        assert server.refusal("undo", annotator="Ann", id=shown["id"], version=saved["version"])[0] == 409
        assert server.api("answer", **first | {"label": None})["is_void"]
        server.kill()
        server.start()
        server.api("answer", **first, write="the-first")
        assert server.api("cancel", cancelled="the-first") == {"was_saved": True}
        assert server.api("cancel", cancelled="overtaken") == {"was_saved": False}
        assert server.refusal("new-class", name="refund", write="overtaken")[0] == 422
        assert server.refusal("new-class?bank=another", name="refund")[0] == 412
    assert [line["label"] for line in log_lines(bank)] == ["damage", "login", "cancel"]


def test_classes_go_by_their_ids_and_a_stale_view_renames_no_other_class(tmp_path):
    bank = hashed_bank(tmp_path)
    bank.describe_class("billing", "Charges.")
    with served(bank) as server:
        seen = {one["name"]: one for one in server.client.get("/api/bank").json()["task"]["classes"]}
        cancel = {key: seen["cancel"][key] for key in ("id", "version")}
        merge = cancel | {"name": "billing", "description": "Endings.", "write": "the-merge"}
        _, refusal = server.refusal("class", **merge)
        for _ in range(2):
            server.api("class", **merge, merge_into=refusal["merge_into"])
        assert server.refusal("class", **cancel, name="ending", description="")[0] == 422
        bank.rename_class("login", "account")
        bank.add_class("login")
        for name in "login", "cancel":
            answer(server, "Ann", server.next_text("Ann"), label=seen[name]["id"])
    assert bank.task.descriptions == {"billing": "Charges. Endings."}
    assert [demo.output for demo in bank.demonstrations] == ["account", "billing"]


def test_a_hunt_finds_the_class_and_leaves_the_holdout_as_it_would_have_been(tmp_path):
    gold = topics(billing=45, delivery=45, fraud=30)
    held_out = []
    for find in "", "fraud":
        bank = hashed_bank(tmp_path, list(enumerate(gold)), name=f"bank-{find}", classes=list(WORDS))
        with served(bank) as server:
            found = []
            for _ in range(36):
                example = server.next_text("Ann", find=find)
                found.append(gold[example["fields"][0][1]])
                reply = server.api("answer", annotator="Ann", id=example["id"], label=found[-1], find=find)
            held_out.append(store_of(bank).state.holdout)
            if find:
                assert reply["hunt"]["found"] == found.count("fraud") >= 27
                assert server.next_text("Bo", find="no such class")
                assert server.api("next", annotator="Bo", find="no such class")["hunt"]["problem"]
    # Both are a start of one order, with no text left out for having been hunted.
    assert held_out[0] <= held_out[1] or held_out[1] <= held_out[0]
    assert store_of(bank).rounds
