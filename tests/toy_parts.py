"""Parts that a user might pass as objects. They need no download, so tests that use them are quick."""

import re
import zlib

import numpy as np

import icl


class WordHash:
    """A bag of hashed words. Two with different salts are of one class, and give different vectors."""

    def __init__(self, salt=0):
        self.salt = salt
        self.encoded = 0

    def encode(self, texts):
        self.encoded += len(texts)
        vectors = np.zeros((len(texts), 64), "f4")
        for row, text in enumerate(texts):
            for word in re.findall(r"\w+", text.lower()):
                vectors[row, zlib.crc32(f"{word}{self.salt}".encode()) % 64] += 1
        return vectors


class Copying(icl.Engine):
    """Repeats the answer of the demonstration next to the query, or else says `fallback`."""

    max_context = 2000
    gives_logprobs = False

    def __init__(self, fallback="nothing"):
        self.fallback = fallback

    def count_tokens(self, prompt, choices=()):
        return len(prompt)

    def generate(self, prompts, max_new_tokens, stop=()):
        answers = [re.findall(r"^\w+: (.+)\n\n", prompt, re.MULTILINE) for prompt in prompts]
        return [icl.Generation(found[-1] if found else self.fallback, 1) for found in answers]


class Constant(icl.Learner):
    def __init__(self, label, extra=None):
        self.label, self.extra = label, extra

    def fit(self, labelled):
        return Repeating(labelled, self.label)


class Repeating(icl.Predictor):
    def __init__(self, labelled, label):
        super().__init__(labelled)
        self.label = label

    def answer(self, queries, left_out):
        return [icl.Prediction(self.label, confidence=-len(query.text)) for query in queries]


class Failing(icl.Learner):
    def fit(self, labelled):
        return Unreachable(labelled)


class Unreachable(icl.Predictor):
    def answer(self, queries, left_out):
        raise icl.IclError("The server is down.")


class Echo(icl.Engine):
    """Favours the answer of the demonstration next to the query. Told "Reverse", it shuns that one."""

    max_context = 2000

    def count_tokens(self, prompt, choices=()):
        return len(prompt)

    def score(self, prompts, choices):
        def logprob(prompt, choice):
            distance = 1 - prompt.rfind(f":{choice.rstrip()}") / len(prompt)
            return -5 * (2 - distance if "Reverse" in prompt else distance)

        return [
            [icl.ChoiceScore(logprob(prompt, choice), 1) for choice in options]
            for prompt, options in zip(prompts, choices, strict=True)
        ]
