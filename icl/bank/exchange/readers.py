"""Finds the reader for a file of labels.

An export that is a table is read by `read_table`, with its tool's rules in `icl.tasks.tool_exports`. For any
other, write a function like `label_studio.read_export`, and add it to `FILE_READERS`.
"""

from icl.bank.exchange import label_studio
from icl.bank.exchange.matching import ReadOptions, Submission
from icl.bank.exchange.tables import read_table
from icl.core.errors import IclError
from icl.core.files import user_path
from icl.data.containers import folder_parts
from icl.data.tables import Source

#: The first that does not return None reads the file.
FILE_READERS = (label_studio.read_export, read_table)


def read_file(source: Source, options: ReadOptions) -> list[Submission]:
    if user_path(source).is_dir() and not folder_parts(user_path(source)):
        raise IclError(f"{source} is not a file. Name a sheet.")
    return next(found for read in FILE_READERS if (found := read(source, options)) is not None)
