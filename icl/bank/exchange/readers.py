"""Finds the reader for a file of labels.

To read another tool's export, write a function like `label_studio.read_export`, and add it to `FILE_READERS`.
"""

from icl.bank.exchange import label_studio
from icl.bank.exchange.matching import ReadOptions, Submission
from icl.bank.exchange.tables import read_table
from icl.core.errors import IclError
from icl.core.files import user_path
from icl.data.tables import Source

#: The first that does not return None reads the file.
FILE_READERS = (label_studio.read_export, read_table)


def read_file(source: Source, options: ReadOptions) -> list[Submission]:
    if user_path(source).is_dir():
        raise IclError(f"{source} is not a file. Name a sheet.")
    return next(found for read in FILE_READERS if (found := read(source, options)) is not None)
