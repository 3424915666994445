"""The files that let git merge two copies of a bank."""

from pathlib import Path

from icl.core.files import write_atomic

_CONTENTS = {
    ".gitattributes": """\
* -text
# Keep the lines of both copies.
labels.jsonl merge=union
rounds/* merge=union
""",
    ".gitignore": """\
# These are made again when they are needed.
anchors-*.safetensors
index-*.npy
inputs-*.jsonl
sample-*.safetensors
vectors.safetensors
hybrid.safetensors
pool.png
models/
# These belong to one copy.
shown.json
spending.json
.*.lock
.*.tmp
""",
}
GIT_FILES = tuple(_CONTENTS)


def write_git_files(bank: Path) -> None:
    """Writes those that the bank lacks."""
    for name, content in _CONTENTS.items():
        if not (bank / name).exists():
            write_atomic(bank / name, content)
