"""Loads each embedder and tokenizer once in a worker, and not once in each study.

Only the loaded object is shared: every text still goes through it. To change one, copy it first.
"""

import zlib
from pathlib import Path

from icl.embedding import encoders

MODEL_FILES = {"config.json", "generation_config.json", "model.safetensors"}


def share_embedders(patch):
    """Those from the hub. A folder is loaded each time, since tests edit and damage theirs."""
    load, loaded = encoders._Checkpoint.load, {}

    def shared(source):
        if Path(source.name).is_dir():
            return load(source)
        if (key := (source.name, source.identity)) not in loaded:
            loaded[key] = load(source)
        return loaded[key]

    patch.setattr(encoders._Checkpoint, "load", shared)


def share_tokenizers(patch):
    """Folders share one if all their files but the model's own are the same."""
    from transformers import AutoTokenizer

    load, loaded = AutoTokenizer.from_pretrained, {}

    def shared(name, *others, **options):
        if others or options.keys() - {"revision", "trust_remote_code"} or options.get("trust_remote_code"):
            return load(name, *others, **options)
        files = [
            path for path in sorted(Path(name).glob("*")) if path.is_file() and path.name not in MODEL_FILES
        ]
        content = tuple((path.name, zlib.crc32(path.read_bytes())) for path in files)
        key = content or (str(name), options.get("revision"))
        if key not in loaded:
            loaded[key] = load(name, **options)
        return loaded[key]

    patch.setattr(AutoTokenizer, "from_pretrained", shared)
