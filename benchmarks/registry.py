"""The suites and their measurements. Each is a module here and a function in it, with `_` for `-`."""

from importlib import import_module

SUITES = {
    "wide": {
        "default": "The default model and picks on 18 sets (--only SET ...)",
        "tuned": "tuned against hybrid (--only SET ...)",
        "setfit": "Beside SetFit: accuracy and processor time (--only SET ...)",
        "published": "Beside SetFit's published means",
        "queries": "Queries a second, beside SetFit",
        "encoders": "Embedders, on training rows (--only EMBEDDER ...)",
        "multilingual": "Multilingual embedders, on training rows (--only EMBEDDER ...)",
    },
    "hybrid": {
        "shuffled": "Every class has another's name",
        "skewed": "One class is 90% of the rows",
        "described": "A sentence for each class",
        "pairs": "Tasks with two texts",
        "llm-replayed": "With GPT's stored replies",
        "llm-local": "With DistilGPT2",
    },
    "selection": {
        "headline": "auto against random and fast-votek, on knn",
        "knn": "Every method that needs no model, on mpnet",
        "language-model": "Methods and post-processing, with DistilGPT2",
        "ideal": "How central IDEAL's picks are",
        "approximation": "What the shortcuts for large pools cost (--only METHOD ...)",
        "promptal": "PromptAL's picks against the paper's equations",
    },
    "learned": {
        "against-similar": "The retriever `learned` against `similar`, with three language models",
        "post-processed": "The same with calibrate and blend",
        "larger-model": "The same with Flan-T5-base",
        "half-the-labels": "50 default picks with `learned`, against 100 of votek with `similar`",
        "many-classes": "max_classes on banking77",
        "cached": "The retriever `cached`, in long prompts",
        "shifted": "`learned` out of domain",
        "other-outputs": "What `learned` retrieves for tags, JSON and text",
    },
    "teaching": {
        "replayed": "A student of GPT's stored labels and of 100 checks, beside each source alone",
        "tuned": "The same with `tuned`",
        "real-teacher": "The same with Flan-T5-base as the teacher",
        "simulated": "The same with biased, useless and reversed teachers",
        "tags": "The same for tags",
        "large": "The time and memory of a fit to 50,000 of a model's labels",
    },
    "prompting": {
        "retrievers": "Every retriever, in short prompts",
        "cached-on-server": "The tokens that vLLM computes (--server URL MODEL)",
        "tags": "Tags on nlupp",
        "json": "JSON on restaurant8k, with local models",
        "structured-on-server": "Tags and JSON through a server (--server URL MODEL)",
        "tasks": "Every built-in task, from end to end (--only TASK ...)",
    },
    "reliability": {
        "precision": "How often a promised precision holds",
        "out-of-scope": "How many foreign queries are stopped",
        "agreement": "Krippendorff's alpha, against NLTK's",
        "intervals": "How often the report's intervals cover a known difference",
        "demo-seeds": "The demo's verdicts on other seeds",
    },
    "advice": {
        "stopping": "Whether `icl status` says stop too early, or too late",
        "coverage": "How often its intervals cover the true scores",
        "suspects": "Whether flipped labels are found",
        "next-step": "Whether it rightly asks for a teacher's labels, for people's, or for none",
    },
    "finding": {
        "hunts": "How many of a rare class --find finds, and how many it says are left",
        "new-classes": "Whether a hidden class is listed among the clusters that no class fits",
    },
    "shares": {
        "pool-shares": "How often the intervals of `icl shares` cover, and how wide they are",
        "table-shares": "The same for another table",
        "taught-shares": "The same with a teacher's labels",
    },
    "drift": {
        "shifted": "Wrong answers under a precision, on texts from another source",
        "cost": "What `unusual` costs in queries a second",
        "recall": "How often a promised recall holds",
    },
    "speed": {
        "startup": "icl --help",
        "first-prediction": "A bank and its exported model (--only EMBEDDER ..., --released PATH)",
        "demo": "icl demo",
        "selection": "fast-votek and mfl, against a matrix product and apricot",
        "api-rate": "Requests a second through openai:",
        "retrieval": "Demonstrations from a bank, against LangChain",
    },
    "interfaces": {
        "commands": "The commands, on a small bank and a large one",
        "calls": "The other Python calls",
        "routes": "The server's routes",
    },
    "engines": {
        "prefixes": "Prompts that share a prefix",
        "scoring": "14 labels, against a prefill and lm-evaluation-harness",
        "pool-scoring": "A masked model's pass over a pool, against small-text",
        "unpadding": "A training step that skips the padding",
        "cell": "Retrieval and packing, as a share of a GPT-2 cell",
    },
    "scale": {
        "hybrid": "hybrid and adaptive, up to a million rows",
        "bank": "add, select and status, up to 20,000 labels",
        "many-classes": "The first answer of a bank with 5,000 classes",
        "million": "100 picks from a million vectors (--only METHOD ...)",
        "predict-memory": "The memory of icl predict on 100,000 rows",
        "wilds-memory": "The memory of sampling a study from WILDS",
    },
    "serving": {
        "start": "icl predict with onnx:, against sentence-transformers",
        "keys": "From Enter to the next text, in Chromium",
        "replay": "Accuracy from labels given through the page's routes",
        "rate": "Queries a second over HTTP, against the same predictor in Python",
        "stalls": "How long one query waits behind large requests",
        "load": "The memory over many requests",
    },
    "gpu": {
        "tests": "The tests that need a GPU",
        "opt": "hf: and vllm: in the shape of OPT-1.3B",
        "gptj": "The same in that of GPT-J-6B",
        "training": "finetune: and promptal:",
        "search": "The neighbour search",
    },
    "strong-model": {"main": "Whether calibrate and blend harm a strong model"},
}


def find_measurement(suite, name):
    return getattr(import_module(f"benchmarks.{suite.replace('-', '_')}"), name.replace("-", "_"))
