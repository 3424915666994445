"""`icl serve` on banking77. Name the parts to run as arguments: start, keys, replay and load."""

import asyncio
import itertools
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx2
import numpy as np
from playwright.sync_api import sync_playwright
from samples import EMBEDDER, MINILM, draw, fit, percent_right, pick, predict, read_rows, unlabelled
from scipy.stats import ttest_rel
from timing import median_seconds, print_ratios

import icl
from icl.embedding.encoders import LIGHT_EMBEDDER, find_encoder
from icl.tasks.loading import load_task

ICL = Path(sys.executable).with_name("icl")
TASK = load_task("banking77")
TRAIN, TEST = read_rows(TASK, "train"), read_rows(TASK, "test")
CLIENTS, REQUESTS = 32, 100_000
#: Notes the time from each Enter to the frame that shows the next text.
STOPWATCH = """() => {
  window.waits = [];
  let pressed;
  addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
  const note = () => requestAnimationFrame(() => waits.push(performance.now() - pressed));
  new MutationObserver(note).observe(document.getElementById("current"), { attributeFilter: ["data-id"] });
}"""


def make_bank(path, rows, embedder=MINILM, labels=0):
    pool = [{"id": row.example.id, "text": row.example.text} for row in rows]
    bank = icl.Bank.create(path, pool, task=TASK, embedder=embedder)
    bank.label({row.example.id: row.output for row in rows[:labels]})
    return bank


@contextmanager
def served(bank, *options):
    with subprocess.Popen(
        [ICL, "serve", bank.path, "--port", "0", *options], stdout=subprocess.PIPE
    ) as server:
        try:
            yield re.search(r"http\S+", server.stdout.readline().decode())[0], server.pid
        finally:
            server.terminate()


def start(folder):
    bank = make_bank(folder / "start", draw(TRAIN, 3000, 0), labels=100)
    with_torch = predict(bank.predictor(), TEST)
    bank.change_embedder(LIGHT_EMBEDDER)
    pairs = list(zip(with_torch, predict(bank.predictor(), TEST), strict=True))
    print(
        f"{sum(one.output == other.output for one, other in pairs)} of {len(pairs)} outputs are torch's, and",
        f"probabilities differ by {max(abs(a.probability - b.probability) for a, b in pairs):.0e}",
    )
    program = f"import sentence_transformers as s; s.SentenceTransformer({MINILM!r}).encode(['a text'])"
    commands = {
        "sentence-transformers": [sys.executable, "-c", program],
        "icl predict --query": [ICL, "predict", bank.path, "--query", "Where is my card?"],
        "the same with knn": [ICL, "predict", bank.path, "--query", "Where is my card?", "--model", "knn"],
    }
    runs = {
        name: partial(subprocess.run, words, capture_output=True, check=True)
        for name, words in commands.items()
    }

    def after_new_labels():
        (bank.path / "hybrid.safetensors").unlink(missing_ok=True)
        runs["icl predict --query"]()

    runs["the first after new labels"] = after_new_labels
    print_ratios(median_seconds(runs, 2), "sentence-transformers")


def keys(folder):
    """A pool larger than the set repeats its texts, with a number added and noise on the vector."""
    originals = draw(TRAIN, 3000, 0)
    vectors = EMBEDDER.embed([row.example.text for row in originals])
    for size in 10_000, 100_000:
        rows = [
            icl.Demonstration(icl.Example(str(number), {"text": f"{row.example.text} #{number}"}), row.output)
            for number, row in zip(range(size), itertools.cycle(originals))
        ]
        noise = 0.005 * np.random.default_rng(0).standard_normal((size, vectors.shape[1]), np.float32)
        file = folder / f"{size}.npz"
        np.savez(
            file, texts=[row.example.text for row in rows], vectors=np.resize(vectors, noise.shape) + noise
        )
        bank = make_bank(folder / f"keys{size}", rows, f"vectors:{file}")
        with served(bank) as (url, _), sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(url)
            page.get_by_label("Your name", exact=True).fill("Ann")
            page.keyboard.press("Enter")
            current = page.locator("#current[data-id]")
            current.wait_for(timeout=120_000)
            page.evaluate(STOPWATCH)
            for _ in range(1000):
                shown = current.get_attribute("data-id")
                page.keyboard.insert_text(rows[int(shown)].output)
                page.keyboard.press("Enter")
                page.locator(f'#current:not([data-id="{shown}"])').wait_for()
            waits = page.evaluate("() => waits")
        for name, part in {"all": waits, "first 100": waits[:100], "last 100": waits[-100:]}.items():
            print(
                f"pool of {size:,}, {name}: median and 99th percentile", np.percentile(part, [50, 99]).round()
            )


def replay(folder):
    """100 labels through the page's routes: with no pause, and with one that is still short for a person."""
    scores = {"study": [], 0: [], 0.5: [], "random": []}
    for seed in range(3):
        rows = draw(TRAIN, 3000, seed)
        by_id, pool = {row.example.id: row for row in rows}, unlabelled(TASK, rows)
        picks = {"study": pick("adaptive", pool, rows, 100), "random": rows[:100]}
        for pause in 0, 0.5:
            bank = make_bank(folder / f"replay{seed}-{pause}", rows)
            with served(bank, "--holdout-share", "0") as (url, _), httpx2.Client(base_url=url) as client:
                while not (example := client.post("/api/next", json={"annotator": "a"}).json()["example"]):
                    time.sleep(0.1)
                for _ in range(100):
                    time.sleep(pause)
                    answer = {"annotator": "a", "id": example["id"], "label": by_id[example["id"]].output}
                    example = client.post("/api/answer", json=answer).json()["example"]
            picks[pause] = [by_id[demo.example.id] for demo in bank.demonstrations]
        for name, picked in picks.items():
            scores[name].append(percent_right(predict(fit("hybrid", pool, picked), TEST), TEST).mean())
    for name, values in scores.items():
        gap = "" if name == "study" else np.round(ttest_rel(values, scores["study"]).confidence_interval(), 1)
        print(name, np.round(values, 1), f"mean {np.mean(values):.1f}", gap)


def load(folder):
    bank = make_bank(folder / "load", draw(TRAIN, 3000, 0), labels=100)
    bank.change_embedder(LIGHT_EMBEDDER)
    texts, encoder = (
        [row.example.text for row in draw(TRAIN, 7000, 0)[3000:]],
        find_encoder(LIGHT_EMBEDDER).load(),
    )

    def own_rate():
        """As it embeds a pool: all the texts at once, so that batches need no padding."""
        began = time.perf_counter()
        encoder.encode(texts)
        return len(texts) / (time.perf_counter() - began)

    before = own_rate()
    with served(bank, "--read-only") as (url, pid):
        began = time.perf_counter()
        asyncio.run(send_all(httpx2.URL(url).port, texts, pid))
        rate = REQUESTS / (time.perf_counter() - began)
    own = (before + own_rate()) / 2
    print(f"{rate:.0f} requests a second, {rate / own:.0%} of the embedder's {own:.0f} texts")


async def send_all(port, texts, pid):
    """On bare sockets, since the clients share the processor with the server."""
    numbers = iter(range(1, REQUESTS + 1))

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in numbers:
            # The texts come round more slowly than the server forgets them.
            body = json.dumps({"queries": [texts[number % len(texts)]]}).encode()
            writer.write(
                b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
                b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
            )
            head = await reader.readuntil(b"\r\n\r\n")
            reply = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            assert b'"status":"ok"' in reply, reply
            if number % (REQUESTS // 10) == 0:
                memory = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
                print(f"after {number:,} requests: {int(memory) // 1024} MB", flush=True)
        writer.close()

    await asyncio.gather(*(client() for _ in range(CLIENTS)))


if __name__ == "__main__":
    warnings.simplefilter("ignore", icl.Notice)
    with tempfile.TemporaryDirectory() as name:
        for part in start, keys, replay, load:
            if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                part(Path(name))
