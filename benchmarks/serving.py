"""`icl serve` and its labelling page, on banking77."""

import asyncio
import json
import re
import shutil
import subprocess
import time
from collections import defaultdict
from contextlib import closing, contextmanager
from itertools import cycle, islice
from pathlib import Path

import httpx2
import numpy as np

import icl
from benchmarks.measuring import ICL, command, median_seconds, print_ratios, scratch, size, timed
from benchmarks.results import over_trials
from benchmarks.samples import (
    MINILM,
    MINILM_ONNX,
    accuracy,
    draw,
    first_vector,
    fit,
    minilm,
    numbered_copies,
    pick,
    predict,
    read_rows,
    unlabelled,
)
from icl.tasks.loading import load_task

TASK = load_task("banking77")
POOL_ROWS, LABELS = size((3000, 100), (60, 4))
CLIENTS, REQUESTS = 32, size(20_000, 40)
#: Notes the time from each Enter to the frame that shows the next text.
STOPWATCH = """() => {
  window.waits = [];
  let pressed;
  addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
  const note = () => requestAnimationFrame(() => waits.push(performance.now() - pressed));
  new MutationObserver(note).observe(document.getElementById("current"), { attributeFilter: ["data-id"] });
}"""


def _pool(seed=0):
    return draw(read_rows(TASK, "train"), POOL_ROWS, seed)


@contextmanager
def _new_bank(rows, embedder=MINILM, labels=0):
    pool = [{"id": row.example.id, "text": row.example.text} for row in rows]
    with scratch() as folder:
        bank = icl.Bank.create(folder, pool, task=TASK, embedder=embedder)
        bank.label({row.example.id: row.output for row in rows[:labels]})
        yield bank


@contextmanager
def served(bank, *options):
    words = [ICL, "serve", bank.path, "--port", "0", *options]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as server:
        try:
            yield re.search(r"http\S+", server.stdout.readline().decode())[0], server.pid
        finally:
            server.terminate()


def start():
    test = read_rows(TASK, "test")
    with _new_bank(_pool(), labels=LABELS) as bank:
        with_torch = predict(bank.predictor(), test)
        bank.change_embedder(MINILM_ONNX)
        pairs = list(zip(with_torch, predict(bank.predictor(), test), strict=True))
        print(
            f"{sum(one.output == other.output for one, other in pairs)} of {len(pairs)} outputs are torch's,",
            f"and probabilities differ by {max(abs(a.probability - b.probability) for a, b in pairs):.0e}",
        )
        ask = command(ICL, "predict", bank.path, "--query", "Where is my card?")

        def after_new_labels():
            shutil.rmtree(bank.path / "models" / "hybrid")
            ask()

        contenders = {
            "sentence-transformers": first_vector,
            "icl predict --query": ask,
            "the same with knn": lambda: ask("--model", "knn"),
            "the first after new labels": after_new_labels,
        }
        print_ratios(median_seconds(contenders, 2))


def keys():
    """A pool larger than the set repeats its texts, with a number added and noise on the vector."""
    originals = _pool()
    vectors = minilm().embed([row.example.text for row in originals])
    for count in size([10_000, 100_000], [100]):
        rows = numbered_copies(originals, 0, count)
        texts = [row.example.text for row in rows]
        noise = 0.005 * np.random.default_rng(0).standard_normal((count, vectors.shape[1]), np.float32)
        with scratch() as folder:
            np.savez(
                file := folder / "pool.npz", texts=texts, vectors=np.resize(vectors, noise.shape) + noise
            )
            with _new_bank(rows, f"vectors:{file}") as bank, served(bank) as (url, _):
                waits = _type_labels(url, rows)
        for name, part in {"all": waits, "first 100": waits[:100], "last 100": waits[-100:]}.items():
            percentiles = np.percentile(part, [50, 99]).round()
            print(f"pool of {count:,}, {name}: median and 99th percentile {percentiles}")


def _type_labels(url, rows):
    """Returns the milliseconds of each wait."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(url)
        page.get_by_label("Your name", exact=True).fill("Ann")
        page.keyboard.press("Enter")
        current = page.locator("#current[data-id]")
        current.wait_for(timeout=120_000)
        page.evaluate(STOPWATCH)
        for _ in range(size(1000, 4)):
            shown = current.get_attribute("data-id")
            page.keyboard.insert_text(rows[int(shown)].output)
            page.keyboard.press("Enter")
            page.locator(f'#current:not([data-id="{shown}"])').wait_for()
        return page.evaluate("() => waits")


def replay():
    """100 labels through the page's routes: with no pause, and with one that is still short for a person."""
    scores, test = defaultdict(list), read_rows(TASK, "test")
    for seed in range(size(3, 2)):
        rows = _pool(seed)
        pool = unlabelled(TASK, rows)
        picks = {"study": pick("adaptive", pool, rows, LABELS), "random": rows[:LABELS]}
        picks |= {f"a pause of {pause} s": _picks_of_the_page(rows, pause) for pause in size([0, 0.5], [0])}
        for name, picked in picks.items():
            scores[name].append(accuracy(fit("hybrid", pool, picked), test))
    for name, values in scores.items():
        difference = "" if name == "study" else over_trials(np.subtract(values, scores["study"]))
        print(name, np.round(values, 1), f"mean {np.mean(values):.1f}", difference)


def _picks_of_the_page(rows, pause):
    by_id = {row.example.id: row for row in rows}
    with _new_bank(rows) as bank:
        with served(bank, "--holdout-share", "0") as (url, _), httpx2.Client(base_url=url) as client:
            while not (example := client.post("/api/next", json={"annotator": "a"}).json()["example"]):
                time.sleep(0.1)
            for _ in range(LABELS):
                time.sleep(pause)
                answer = {"annotator": "a", "id": example["id"], "label": by_id[example["id"]].output}
                example = client.post("/api/answer", json=answer).json()["example"]
        return [by_id[demo.example.id] for demo in bank.demonstrations]


@contextmanager
def _onnx_service():
    """Yields the bank, the server's port and process id, and texts that are not in the pool."""
    texts = [row.example.text for row in draw(read_rows(TASK, "train"), 7000, 0)[POOL_ROWS:]]
    with _new_bank(_pool(), labels=LABELS) as bank:
        bank.change_embedder(MINILM_ONNX)
        with served(bank, "--read-only") as (url, pid):
            # They come round more slowly than an embedder forgets them.
            yield bank, httpx2.URL(url).port, pid, cycle(texts)


def rate():
    """The sides take turns on the same texts, so that a drift hits all alike. Each ratio is of one round."""
    # The clients, and the queries in a request and in a call of Python's.
    cases, rates = (
        [(1, 1000, 1000), (1, 100, 1000), (CLIENTS, 1, 1000), (CLIENTS, 1, CLIENTS)],
        defaultdict(list),
    )
    with _onnx_service() as (bank, port, _, stream):
        predictor = bank.predictor()
        predictor.predict(first := list(islice(stream, 100)))
        _send(port, _parts(first, 1), CLIENTS)
        for clients, in_request, in_call in cases * size(5, 1):
            texts = list(islice(stream, size(1000, 40)))
            _, over_http = timed(_send, port, _parts(texts, in_request), clients)
            _, in_python = timed(list, map(predictor.predict, _parts(texts, in_call)))
            rates[clients, in_request, in_call].append((len(texts) / over_http, len(texts) / in_python))
    print("The median of the rounds, and their range")
    for (clients, in_request, in_call), rounds in rates.items():
        over_http, in_python = np.transpose(rounds)
        shares = over_http / in_python
        print(
            f"  {clients:2} clients, {in_request:4} in a request, {in_call:4} in a call of Python's:",
            f"{np.median(shares):.0%} ({shares.min():.0%} to {shares.max():.0%}),",
            f"{np.median(over_http):.0f} against {np.median(in_python):.0f} a second",
        )


def stalls():
    """One client sends single queries for some seconds, while others wait for their replies."""
    with _onnx_service() as (bank, port, _, stream):

        def long_text(characters):
            return " ".join(islice(stream, characters // 30))[:characters]

        loads = {
            "nothing": [],
            "8 requests of 1,000 queries": [list(islice(stream, 1000)) for _ in range(8)],
            "24 texts of 200,000 characters": [[long_text(200_000) for _ in range(24)]],
            "200,000 emoji": [["\N{GRINNING FACE}" * 200_000]],
            "a million combining marks": [["a" + "\u0301\u0316" * 500_000]],
        }
        for name, requests in loads.items():
            waits = asyncio.run(_waits_beside(port, requests, stream))
            print(f"  beside {name}: median {np.median(waits):.2f} s, longest {max(waits):.2f} s")
        bank.label({row.example.id: row.output for row in _pool()[LABELS : 10 * LABELS]})
        waits = asyncio.run(_waits_beside(port, [], stream))
        print(f"  after {9 * LABELS} new labels: median {np.median(waits):.2f} s, longest {max(waits):.2f} s")


async def _waits_beside(port, requests, stream):
    others = [asyncio.create_task(_client(port, [queries])) for queries in requests]
    waits, end = [], time.perf_counter() + size(8, 0.1)
    while (start := time.perf_counter()) < end:
        await _client(port, [[next(stream)]])
        waits.append(time.perf_counter() - start)
    for other in others:
        other.cancel()
    return waits


def load():
    with _onnx_service() as (_, port, pid, stream):
        for tenth in range(1, 11):
            _send(port, _parts(list(islice(stream, REQUESTS // 10)), 1), CLIENTS)
            memory = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
            print(f"after {tenth * REQUESTS // 10:,} requests: {int(memory) // 1024} MB")


def _parts(texts, count):
    return (texts[start : start + count] for start in range(0, len(texts), count))


def _send(port, requests, clients):
    """The clients share the iterator of `requests`."""

    async def send_all():
        await asyncio.gather(*(_client(port, requests) for _ in range(clients)))

    asyncio.run(send_all())


async def _client(port, requests):
    """On a bare socket, since the clients share the processor with the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        for queries in requests:
            body = json.dumps({"queries": queries}, ensure_ascii=False).encode()
            writer.write(
                b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
                b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
            )
            head = await reader.readuntil(b"\r\n\r\n")
            reply = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            assert reply.count(b'"status":"ok"') == len(queries), reply
