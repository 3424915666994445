"""Loads each embedder and tokenizer once in a worker, and not once in each study.

Only the loaded object is shared: every text still goes through it. To change one, copy it first.
"""

from functools import lru_cache
from pathlib import Path

from icl.retrieval import encoders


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
    """A folder's is loaded again when any of its files has changed."""
    from transformers import AutoTokenizer

    load = AutoTokenizer.from_pretrained

    @lru_cache(maxsize=16)
    def once(name, revision, files):
        return load(name, revision=revision, trust_remote_code=False)

    def shared(name, *others, **options):
        if others or options.keys() - {"revision", "trust_remote_code"} or options.get("trust_remote_code"):
            return load(name, *others, **options)
        files = tuple((path.resolve(), path.stat().st_ctime_ns) for path in sorted(Path(name).glob("*")))
        return once(str(name), options.get("revision"), files)

    patch.setattr(AutoTokenizer, "from_pretrained", shared)
