"""Notices when a server answers to the same name with another model, so that their replies never mix."""

import json
import threading

from icl.core.cache import Cache
from icl.core.errors import TransportError
from icl.core.hashing import digest


class ServedModel:
    """Remembers, beside the probes, what the replies to one name call their model."""

    def __init__(self, server_key: str) -> None:
        self._key = digest(server_key, "served model")
        self._cache = Cache("probes")
        stored = self._cache.get([self._key])
        #: The model that first answered to the name, and the one that this engine expects.
        self._first, self._expected = map(str, json.loads(stored[self._key]) if stored else ["", ""])
        self._lock = threading.Lock()
        #: The key of this model's probes and replies. The first model keeps the server's own.
        self.key = server_key if self._first == self._expected else digest(server_key, self._expected)

    def check(self, name: str, url: str) -> None:
        """Raises if a reply names another model. The next engine to connect then expects that one."""
        with self._lock:
            if not name or name == self._expected:
                return
            self._first = self._first or name
            self._cache.put({self._key: json.dumps([self._first, name]).encode()}, overwrite=True)
            if not self._expected:
                self._expected = name
                return
        raise TransportError(
            f"The model at {url} has changed from {self._expected!r:.80} to {name!r:.80}. "
            "Run again to ask the new "
            "one about every row. If the server routes between models on purpose, set check_model to false."
        )
