from functools import cache

import pytest
from helpers import GPT2, SMOL, SMOL_CHAT, demonstrations
from hypothesis import example, given
from hypothesis import strategies as st

import icl
from icl.engines.tokenizer import Tokenizer
from icl.prompts.packer import Packer
from icl.prompts.render import Renderer
from icl.tasks.task import Task

LABELS = ["yes", "very good", "Antidisestablishment fee"]
TASK = Task(name="t", classes=LABELS, instruction="Sort these.", template="In: {{ text }}\nOut:")
PIECES = ["word", " ", "\n", "  ", ".", ":", "é", "你好", "🙂", "<|endoftext|>", "<|im_end|>", "12", " the"]
texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=14).map("".join)
tokenizer_of = cache(Tokenizer)


def packer(limit, task=TASK, **options):
    return Packer(Renderer(task), tokenizer_of(GPT2).count, limit, **options)


def ids_of(packed):
    return [shown.example.id for shown in packed.demonstrations]


@pytest.mark.parametrize(
    ("name", "chat"), [(GPT2, False), (SMOL, False), (SMOL_CHAT, True), ("google-t5/t5-small", False)]
)
@given(
    pairs=st.lists(st.tuples(texts, st.sampled_from(LABELS)), max_size=10),
    text=texts,
    limit=st.integers(25, 170),
    template=st.sampled_from(["In: {{ text }}\nOut:", "{{ text }}"]),
    max_shots=st.none() | st.integers(0, 4),
    new_tokens=st.none() | st.integers(1, 6),
)
@example(
    pairs=[(f"word {number} 你好", LABELS[number % 3]) for number in range(10)],
    text="the",
    limit=100,
    template="In: {{ text }}\nOut:",
    max_shots=None,
    new_tokens=None,
)
@pytest.mark.slow
def test_packing_equals_adding_one_at_a_time(name, chat, pairs, text, limit, template, max_shots, new_tokens):
    tokenizer, task = tokenizer_of(name), TASK.model_copy(update={"template": template})
    renderer, query, limit = Renderer(task, chat=chat), task.example(text), limit + 40 * chat

    def fits(taken):
        prompt = renderer.render(taken[::-1], query)
        endings = [""] if new_tokens else renderer.choices(query)
        return max(map(len, tokenizer.encode(prompt, endings))) + (new_tokens or 0) <= limit

    expected = []
    for candidate in filter(lambda shown: fits([shown]), demonstrations(pairs)):
        if len(expected) == max_shots or not fits([*expected, candidate]):
            break
        expected.append(candidate)

    under_test = Packer(renderer, tokenizer.count, limit, max_shots=max_shots, max_new_tokens=new_tokens)
    packed = under_test.pack(query, demonstrations(pairs))
    assert (packed is not None) == fits([])
    if packed:
        assert list(packed.demonstrations) == expected[::-1]
        assert packed.prompt == renderer.render(expected[::-1], query)
        assert packed.tokens == len(tokenizer.encode(packed.prompt)[0])
        assert fits(expected)


def test_whole_demonstrations_are_dropped_least_similar_first():
    packed = packer(38).pack(TASK.example("query"), demonstrations((word, "yes") for word in "abcdef"))
    assert packed.prompt == "Sort these.\n\nIn: b\nOut: yes\n\nIn: a\nOut: yes\n\nIn: query\nOut:"


def test_one_that_cannot_fit_alone_is_skipped_but_a_mere_long_one_stops():
    pairs = [("long " * 99, "yes"), ("a", "yes"), ("long " * 30, "yes"), ("b", "yes")]
    assert ids_of(packer(60).pack(TASK.example("query"), demonstrations(pairs))) == ["1"]


def test_an_over_long_query_follows_the_tasks_rule():
    query = TASK.example("word " * 200)
    assert packer(40).pack(query, []) is None
    packed = packer(40, TASK.model_copy(update={"shorten": "text"})).pack(query, [])
    assert packed.shortened
    assert packed.prompt.startswith("Sort these.\n\nIn: word word")
    assert packed.prompt.endswith("\nOut:")
    assert tokenizer_of(GPT2).count(packed.prompt, Renderer(TASK).choices(TASK.placeholder)) == 40


def test_max_new_tokens_as_large_as_the_window_names_both():
    with pytest.raises(icl.IclError, match=r"context of 64 .* max_new_tokens takes 70"):
        packer(64, max_new_tokens=70)
