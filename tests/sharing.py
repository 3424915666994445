"""Loads each embedder and tokenizer once in a worker, and not once in each study.

Only the loaded object is shared: every text still goes through it. To change one, copy it first.
"""

import ssl
import zlib
from functools import cache, lru_cache
from pathlib import Path

from icl.core.tokenization import FastTokenizer
from icl.embedding import encoders, onnx_encoder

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


def share_onnx_sessions(patch):
    """Files share one if their bytes are the same. A small file may keep its weights in another."""
    load, loaded = onnx_encoder.onnx_session, {}

    def shared(path, **options):
        if path.stat().st_size < 2**24:
            return load(path, **options)
        if (key := (zlib.crc32(path.read_bytes()), *options.values())) not in loaded:
            loaded[key] = load(path, **options)
        return loaded[key]

    patch.setattr(onnx_encoder, "onnx_session", shared)


def share_certificates(patch):
    """Each HTTP client would read all of the system's."""
    patch.setattr(ssl, "create_default_context", cache(ssl.create_default_context))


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
    build = FastTokenizer.__init__

    @lru_cache(16)
    def attributes(definition, **options):
        build(built := object.__new__(FastTokenizer), definition, **options)
        return vars(built)

    patch.setattr(FastTokenizer, "__init__", lambda self, *a, **k: vars(self).update(attributes(*a, **k)))
