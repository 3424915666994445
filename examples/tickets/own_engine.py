"""A new engine is one class. Name it as `own_engine:TextGeneration`."""

from transformers import pipeline

import icl


class TextGeneration(icl.Engine):
    """Wraps a client that only generates text. Retrieval, packing, caching and parsing come for free."""

    max_context = 128
    gives_logprobs = False

    def __init__(self, checkpoint="distilbert/distilgpt2"):
        self.client = pipeline("text-generation", checkpoint)

    def count_tokens(self, prompt, choices=()):
        return len(self.client.tokenizer.encode(prompt))

    def generate(self, prompts, max_new_tokens, stop=()):
        options = {"max_new_tokens": max_new_tokens, "do_sample": False, "return_full_text": False}
        replies = []
        for prompt in prompts:
            text = self.client(prompt, **options)[0]["generated_text"]
            for string in stop:
                text = text.partition(string)[0]
            replies.append(icl.Generation(text, self.count_tokens(text)))
        return replies
