"""Embeds texts on a Ray cluster. Texts and vectors travel with the tasks, so no shared disk is needed."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from icl.core.cluster import RETRIES, connected, ray, require_release, send_code
from icl.core.errors import IclError, first_line
from icl.core.installation import release


class _Worker:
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
    class, if any, whose code is sent to the workers.
    """
    with connected(address):
        if custom_class:
            send_code(custom_class)
        resources = ray.cluster_resources()
        gpus = int(resources.get("GPU", 0))
        count = min(len(shards), max(1, gpus or int(resources.get("CPU", 0))))
        options = {"num_cpus": 1, "num_gpus": min(1, gpus), "max_task_retries": RETRIES}
        remote = ray.remote(max_restarts=RETRIES, **options)(_Worker)
        workers = [remote.remote(encode) for _ in range(count)]
        try:
            yield from ray.util.ActorPool(workers).map_unordered(
                lambda worker, texts: worker.encode.remote(release(), texts), shards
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
