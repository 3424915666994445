"""Reads what an embedder's own files say about it, without loading its weights."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from icl.core.checkpoints import hub_file
from icl.core.tokenization import FastTokenizer

#: Texts are compared with each other, so one of these prompts suits them, if the model has it.
SYMMETRIC_PROMPTS = ("classification", "clustering", "sts")
#: The files of these models do not name their prompts. Their makers give these for similarity.
PROMPTS_BY_NAME = {
    r"(^|[^a-z0-9])e5[-_](small|base|large)(?!.*instruct)": "query: ",
    r"nomic-embed-text": "classification: ",
}
#: For a model that states no window.
USUAL_WINDOW = 512
#: No token is longer, so a text with more characters for each token of the window is cut.
MAX_TOKEN_CHARACTERS = 50


class ModelFiles:
    """`name` is a folder, or a hub id at the commit `revision`."""

    def __init__(self, name: str, revision: str) -> None:
        self.name, self.revision = name, revision

    def path(self, filename: str) -> Path | None:
        if Path(self.name).is_dir():
            return path if (path := Path(self.name, filename)).is_file() else None
        return hub_file(self.name, filename, self.revision)

    def config(self, filename: str) -> dict[str, Any]:
        """Empty if the file is missing or is no JSON object."""
        content = self._json(filename)
        return content if isinstance(content, dict) else {}

    def modules(self) -> dict[str, str]:
        """The folder of each of its sentence-transformers modules, by the module's class."""
        content = self._json("modules.json")
        with suppress(LookupError, TypeError, AttributeError):
            return {one["type"].rpartition(".")[2]: one["path"] for one in content}
        return {}

    def transformer_config(self) -> dict[str, Any]:
        """Empty unless the model starts with one transformer, whose files are at the top of its folder."""
        modules = self.modules()
        return self.config("config.json") if not modules or modules.get("Transformer") == "" else {}

    def pooling(self) -> dict[str, Any]:
        folder = self.modules().get("Pooling")
        return self.config(f"{folder}/config.json") if folder else {}

    def pools_prompt(self) -> bool:
        return self.pooling().get("include_prompt") is not False

    def window(self) -> int:
        """The tokens of a text that the model reads."""
        if stated := self.config("sentence_bert_config.json").get("max_seq_length"):
            return int(stated)
        limits = (
            self.config("tokenizer_config.json").get("model_max_length"),
            self.config("config.json").get("max_position_embeddings"),
        )
        return int(min(filter(None, limits), default=USUAL_WINDOW))

    def tokenizer(self) -> FastTokenizer | None:
        path = self.path("tokenizer.json")
        return FastTokenizer.from_file(path) if path else None

    def default_prompt(self) -> str:
        """What sentence-transformers puts before each text without being asked."""
        config = self.config("config_sentence_transformers.json")
        return str((config.get("prompts") or {}).get(config.get("default_prompt_name"), ""))

    def prompt(self) -> str:
        """What the model wants before each text. sentence-transformers adds a default prompt itself."""
        config = self.config("config_sentence_transformers.json")
        if config.get("default_prompt_name"):
            return ""
        prompts = {name.lower(): text for name, text in (config.get("prompts") or {}).items() if text}
        # A prompt for queries alone asks for a search, which this is not.
        has_both = "query" in prompts and not prompts.keys().isdisjoint(["document", "passage"])
        by_name = (
            text
            for pattern, text in PROMPTS_BY_NAME.items()
            if re.search(pattern, Path(self.name).name.lower())
        )
        stated = (prompts[name] for name in (*SYMMETRIC_PROMPTS, *["query"] * has_both) if name in prompts)
        return str(next(stated, None) or next(by_name, ""))

    def _json(self, filename: str) -> Any:
        if path := self.path(filename):
            with suppress(OSError, ValueError):
                return json.loads(path.read_bytes())
        return None
