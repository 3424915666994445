from icl.retrieval.reordering import Reordering as Reordering  # shim
