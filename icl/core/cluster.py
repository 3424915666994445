"""Connects to a Ray cluster, and embeds on it. Importing this module needs the `ray` extra."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from icl.core import installation
from icl.core.errors import IclError, first_line

# Ray reads both variables on import. Without the second, under `uv run` it would upload the working folder to
# every node.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")

import ray as ray

#: How often a lost worker is restarted, and its task sent again.
RETRIES = 3


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Connect to Ray for the duration of the block. An existing connection is reused and left open."""
    if address.startswith("ray://"):
        raise IclError(
            "A ray:// client cannot stream results. Run on a node of the cluster, with --ray auto."
        )
    if ray.is_initialized():
        yield
        return
    options = {"include_dashboard": False} if address == "local" else {}
    try:
        # Workers' logs would go to standard output, which is reserved for results.
        ray.init(address, log_to_driver=False, **options)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise IclError(f"No Ray cluster answers at {address!r}: {first_line(error)}") from None
    try:
        yield
    finally:
        ray.shutdown()


def send_code(cls: type) -> None:
    """Make Ray send the code of a user's class with each task, since workers cannot import its module."""
    if not cls.__module__.startswith("icl."):
        ray.cloudpickle.register_pickle_by_value(sys.modules[cls.__module__])


def require_release(release: str) -> None:
    """Raise if this Ray worker does not have version `release` of icl-kit."""
    if installation.release() != release:
        raise IclError(f"A Ray worker has icl-kit {installation.release()}. Install {release} on every node.")


class _EncoderWorker:
    """A Ray actor that holds the encoder."""

    def __init__(self, encode: Callable[[list[str]], Any]) -> None:
        self._encode = encode

    def encode(self, release: str, texts: list[str]) -> tuple[list[str], Any]:
        require_release(release)
        return texts, self._encode(texts)


def encode_on_ray(
    address: str, encode: Callable[[list[str]], Any], custom_class: type | None, shards: Sequence[list[str]]
) -> Iterator[tuple[list[str], Any]]:
    """Yield each shard of texts with its vectors, in the order in which they finish.

    There is one worker per GPU, or per CPU if the cluster has no GPU. `custom_class` is the user's embedder
    class, if any, whose code is sent to the workers. Texts and vectors travel with the tasks, so no shared
    disk is needed.
    """
    with connected(address):
        if custom_class:
            send_code(custom_class)
        resources = ray.cluster_resources()
        gpus = int(resources.get("GPU", 0))
        count = min(len(shards), max(1, gpus or int(resources.get("CPU", 0))))
        options = {"num_cpus": 1, "num_gpus": min(1, gpus), "max_task_retries": RETRIES}
        remote = ray.remote(max_restarts=RETRIES, **options)(_EncoderWorker)
        workers = [remote.remote(encode) for _ in range(count)]
        try:
            yield from ray.util.ActorPool(workers).map_unordered(
                lambda worker, texts: worker.encode.remote(installation.release(), texts), shards
            )
        except ray.exceptions.RayTaskError as error:
            raise error.cause if isinstance(error.cause, IclError) else error from None
        except ray.exceptions.RayError as error:
            raise IclError(
                f"Ray lost a worker {RETRIES + 1} times: {first_line(error)} Run again to resume."
            ) from None
        finally:
            for worker in workers:
                ray.kill(worker)
