"""Choosing 4 demonstrations from a bank of 1,000, beside LangChain's semantic selector on the same model."""

import itertools
import tempfile
import warnings
from pathlib import Path

from langchain_community.vectorstores import FAISS
from langchain_core.embeddings import Embeddings
from langchain_core.example_selectors import SemanticSimilarityExampleSelector
from langchain_core.vectorstores import InMemoryVectorStore
from messages import EMBEDDER, labelled_bank, messages
from sentence_transformers import SentenceTransformer
from timing import median_seconds, print_ratios

import icl
from icl.integrations.langchain import BankExampleSelector

STORES = {"LangChain, FAISS": FAISS, "LangChain, in memory": InMemoryVectorStore}


class SameModel(Embeddings):
    def __init__(self):
        self.model = SentenceTransformer(EMBEDDER)

    def embed_documents(self, texts):
        return self.model.encode(texts).tolist()

    def embed_query(self, text):
        return self.embed_documents([text])[0]


def measure(bank):
    examples = [{"text": shown.example.text, "label": shown.output} for shown in bank.demonstrations]
    selectors = {
        name: SemanticSimilarityExampleSelector.from_examples(examples, SameModel(), store, 4, ["text"])
        for name, store in STORES.items()
    }
    selectors["icl, as a LangChain selector"] = BankExampleSelector(bank, used_in="chat")
    queries = [text for text, _ in messages(2000)][1000:]
    one = itertools.cycle(queries)

    print("One query")
    single = {name: lambda s=s: s.select_examples({"text": next(one)}) for name, s in selectors.items()}
    print_ratios(median_seconds(single, 200), "LangChain, FAISS")
    print("1,000 queries")
    fastest = selectors["LangChain, FAISS"]
    many = {
        "LangChain, FAISS": lambda: [fastest.select_examples({"text": text}) for text in queries],
        "icl, Bank.nearest": lambda: bank.nearest(queries, 4),
    }
    print_ratios(median_seconds(many, 2), "LangChain, FAISS")


if __name__ == "__main__":
    warnings.simplefilter("ignore", icl.Notice)
    with tempfile.TemporaryDirectory() as folder:
        measure(labelled_bank(Path(folder), 1000))
