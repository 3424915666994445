"""How long commands and calls take, each beside a floor or a peer in the same run."""

import asyncio
import json
import multiprocessing
import os
import shutil
import sys
import time
from functools import partial
from itertools import islice, repeat

import numpy as np

import icl
from benchmarks.measuring import (
    ICL,
    ROOT,
    command,
    empty_cache,
    median_seconds,
    print_ratios,
    run_command,
    scratch,
    size,
    timed,
)
from benchmarks.samples import (
    MINILM,
    MINILM_ONNX,
    MPNET,
    bank_of_messages,
    draw,
    first_vector,
    messages,
    read_rows,
    write_table,
)
from icl.engines.engine import GenerationOptions
from icl.engines.response_cache import ResponseCache
from icl.tasks.loading import load_task


def startup():
    contenders = {
        "python -c 'import typer'": command(sys.executable, "-c", "import typer"),
        "icl --help": command(ICL, "--help"),
    }
    print_ratios(median_seconds(contenders, 15))


def demo():
    def with_nothing_cached():
        with empty_cache() as folder:
            run_command(ICL, "demo", *size([], ["--help"]), cwd=folder)

    print_ratios(median_seconds({"the first vector": first_vector, "icl demo": with_nothing_cached}, 2))


# The first prediction

REPEATS = 5


def first_prediction(only=(MPNET, MINILM_ONNX), released=None):
    """`icl predict --query` in a fresh process, on 3,000 rows of banking77 with 100 random labels."""
    versions = {"bank": ROOT}
    if released:
        # Python would fall back on the installed version, and time that under the wrong name.
        if not (released / "icl" / "__init__.py").is_file():
            sys.exit(f"{released} holds no package `icl`.")
        versions["released bank"] = released.absolute()
    task = load_task(size("banking77", "trec"))
    rows, labels = draw(read_rows(task, "train"), size(3000, 20), 0), size(100, 10)
    pool = [(row.example.text, row.output if number < labels else "") for number, row in enumerate(rows)]
    queries = list(dict.fromkeys(row.example.text for row in read_rows(task, "test")))
    for embedder in only:
        print(embedder)
        with scratch() as folder:
            write_table(folder / "pool.csv", pool)
            _time_predictions(folder, task, embedder, versions, iter(queries))
            model = icl.Predictor.load(folder / "model")
            warm_up, *others = queries[:1001]
            model.predict([warm_up])
            _, seconds = timed(model.predict, others)
            print(
                f"  The loaded model answers {len(others) / seconds:,.0f} queries a second, all in one call"
            )


def _time_predictions(folder, task, embedder, versions, queries):
    """Each process gets a new query, so that no cache knows it."""

    def ask(code, targets):
        _run_icl(code, folder, "predict", next(targets), "--query", next(queries))

    contenders = {"python -c 'import numpy'": partial(_run_python, ROOT, folder, "-c", "import numpy")}
    for name, code in versions.items():
        source = "--pool", "pool.csv", "--task", task.name, "--label-column", "label"
        _run_icl(code, folder, "init", name, *source, "--embedder", embedder)
        # A bank's first prediction fits its model and stores it, so each of those needs a copy of its own.
        unasked = [shutil.copytree(folder / name, folder / f"{name} {turn}") for turn in range(REPEATS + 1)]
        contenders[f"{name}, first after new labels"] = partial(ask, code, iter(unasked))
        contenders[name] = partial(ask, code, repeat(name))
    _, exporting = timed(_run_icl, ROOT, folder, "export", "bank", "--format", "model", "-o", "model")
    contenders["exported model"] = partial(ask, ROOT, repeat("model"))
    print_ratios(median_seconds(contenders, REPEATS) | {"icl export, once, with its fit": exporting})
    files = [path for path in (folder / "model").rglob("*") if path.is_file()]
    print(f"  The model's folder has {sum(path.stat().st_size for path in files) / 2**20:,.1f} MB")


def _run_icl(code, folder, *words):
    _run_python(code, folder, "-m", "icl", *words)


def _run_python(code, folder, *words):
    """With the `icl` that is in `code`. The warm-up compiles it, as an installation would have."""
    environment = os.environ | {"PYTHONPATH": str(code), "PYTHONDONTWRITEBYTECODE": ""}
    run_command(sys.executable, *words, cwd=folder, env=environment)


# Selection


def selection():
    """100 picks from 3,000 x 768, with nothing cached."""
    rng, rows = np.random.default_rng(0), size(3000, 200)
    noise = rng.standard_normal((rows, 768), dtype=np.float32)
    print("30 clusters")
    _time_picks(rng.standard_normal((30, 768), dtype=np.float32)[rng.integers(0, 30, rows)] + 1.5 * noise)
    print("No clusters")
    _time_picks(noise)


def _time_picks(vectors):
    other = vectors.copy()
    contenders = {
        "x @ x.T (symmetric, so half the work)": lambda: vectors @ vectors.T,
        "x @ y.T": lambda: vectors @ other.T,
        "fast-votek": lambda: icl.select(vectors, 100, "fast-votek"),
    }
    print_ratios(median_seconds(contenders, 21))
    contenders = {"mfl": lambda: icl.select(vectors, 100, "mfl"), "apricot": lambda: _apricot_picks(vectors)}
    print_ratios(median_seconds(contenders, 3))
    for name, picks in contenders.items():
        print(f"  mean coverage by {name}: {_cosines(vectors)[picks()].max(axis=0).mean():.6f}")


def _cosines(vectors):
    centred = vectors - vectors.mean(axis=0)
    unit = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    return unit @ unit.T


def _apricot_picks(vectors):
    from apricot import FacilityLocationSelection

    # Its own "cosine" squares the similarities. Adding 1 gives our objective, with coverage from 0.
    selector = FacilityLocationSelection(100, metric="precomputed", optimizer="lazy")
    return selector.fit((_cosines(vectors) + 1).astype(np.float64)).ranking


# Requests

LATENCY, IN_FLIGHT, REQUESTS = 0.1, 32, size(3200, 64)
REPLY = json.dumps(
    {
        "model": "slow",
        "data": [{"id": "slow"}],
        "choices": [{"message": {"content": "billing"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 200, "completion_tokens": 1},
    }
).encode()


def api_rate():
    """Against a local server that takes 100 ms a reply."""
    ports = multiprocessing.Queue()
    multiprocessing.Process(target=_serve, args=(ports,), daemon=True).start()
    text = "I was charged twice for my order, and would like one payment back. " * 12
    with empty_cache():
        url, ideal = f"http://127.0.0.1:{ports.get()}/v1", IN_FLIGHT / LATENCY
        engine = ResponseCache(icl.load_model("openai:slow", base_url=url, concurrency=IN_FLIGHT))
        for call in "The first call, which imports the SDK and probes the server", "The next":
            prompts = [[{"role": "user", "content": f"{text}{call}{number}"}] for number in range(REQUESTS)]
            start_cpu = time.process_time()
            rate = REQUESTS / timed(engine.generate, prompts, GenerationOptions(8))[1]
            print(f"{call}: {rate:.0f} requests a second, {rate / ideal:.0%} of the ideal {ideal:.0f}")
            print(f"  {(time.process_time() - start_cpu) / REQUESTS * 1000:.2f} ms of the processor each")


async def _answer(reader, writer):
    while request := await reader.readline():
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        await reader.readexactly(int(head.partition(b"content-length:")[2].partition(b"\r")[0] or 0))
        await asyncio.sleep(LATENCY)
        status = 200 if b"/chat/" in request or b"/models" in request else 404
        writer.write(b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%s" % (status, len(REPLY), REPLY))


def _serve(ports):
    async def forever():
        server = await asyncio.start_server(_answer, "127.0.0.1", 0, backlog=128)
        ports.put(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(forever())


# Retrieval


def retrieval():
    """4 demonstrations from a bank of 1,000, beside LangChain's semantic selector on the same model."""
    from icl.integrations.langchain import BankExampleSelector

    count = size(1000, 10)
    # No query comes twice, since a bank remembers the vectors of its last ones.
    queries = (text for text, _ in messages(10 * count)[count:])
    with scratch() as folder:
        bank = bank_of_messages(folder, count)
        selectors = _langchain_selectors(bank)
        selectors["icl, as a LangChain selector"] = BankExampleSelector(bank, used_in="chat")
        print("One query")
        single = {
            name: lambda s=s: s.select_examples({"text": next(queries)}) for name, s in selectors.items()
        }
        print_ratios(median_seconds(single, 200))
        print(f"{count:,} queries")
        fastest = selectors["LangChain, FAISS"]
        many = {
            "LangChain, FAISS": lambda: [
                fastest.select_examples({"text": text}) for text in islice(queries, count)
            ],
            "icl, Bank.nearest": lambda: bank.nearest(list(islice(queries, count)), 4),
        }
        print_ratios(median_seconds(many, 2))


def _langchain_selectors(bank):
    from langchain_community.vectorstores import FAISS
    from langchain_core.embeddings import Embeddings
    from langchain_core.example_selectors import SemanticSimilarityExampleSelector
    from langchain_core.vectorstores import InMemoryVectorStore
    from sentence_transformers import SentenceTransformer

    class SameModel(Embeddings):
        def __init__(self):
            self.model = SentenceTransformer(MINILM)

        def embed_documents(self, texts):
            return self.model.encode(texts).tolist()

        def embed_query(self, text):
            return self.embed_documents([text])[0]

    examples = [{"text": shown.example.text, "label": shown.output} for shown in bank.demonstrations]
    return {
        name: SemanticSimilarityExampleSelector.from_examples(examples, SameModel(), store, 4, ["text"])
        for name, store in {"LangChain, FAISS": FAISS, "LangChain, in memory": InMemoryVectorStore}.items()
    }
