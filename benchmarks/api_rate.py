"""Requests a second through the openai: engine, against a local server that takes 100 ms a reply."""

import asyncio
import json
import multiprocessing
import os
import tempfile
import time
import warnings

import icl
from icl.engines.engine import GenerationOptions
from icl.engines.response_cache import ResponseCache

LATENCY, IN_FLIGHT, REQUESTS = 0.1, 32, 3200
REPLY = json.dumps(
    {
        "model": "slow",
        "data": [{"id": "slow"}],
        "choices": [{"message": {"content": "billing"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 200, "completion_tokens": 1},
    }
).encode()


async def answer(reader, writer):
    while request := await reader.readline():
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        await reader.readexactly(int(head.partition(b"content-length:")[2].partition(b"\r")[0] or 0))
        await asyncio.sleep(LATENCY)
        status = 200 if b"/chat/" in request or b"/models" in request else 404
        writer.write(b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%s" % (status, len(REPLY), REPLY))


def serve(ports):
    async def forever():
        server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=128)
        ports.put(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(forever())


def measure(port):
    engine = icl.load_model("openai:slow", base_url=f"http://127.0.0.1:{port}/v1", concurrency=IN_FLIGHT)
    text = "I was charged twice for my order, and would like one payment back. " * 12
    prompts = [[{"role": "user", "content": f"{text}{number}"}] for number in range(REQUESTS)]
    start, start_cpu = time.perf_counter(), time.process_time()
    ResponseCache(engine).generate(prompts, GenerationOptions(8))
    rate, ideal = REQUESTS / (time.perf_counter() - start), IN_FLIGHT / LATENCY
    print(f"{rate:.0f} requests a second, each reply cached: {rate / ideal:.0%} of the ideal {ideal:.0f}")
    print(f"{(time.process_time() - start_cpu) / REQUESTS * 1000:.2f} ms of processor time a request")


if __name__ == "__main__":
    warnings.simplefilter("ignore", icl.Notice)
    ports = multiprocessing.Queue()
    multiprocessing.Process(target=serve, args=(ports,), daemon=True).start()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ICL_CACHE"] = cache
        measure(ports.get())
