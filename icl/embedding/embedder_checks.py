from icl.embedding.embedder import notify_if_cut as notify_if_cut  # shim
from icl.embedding.embedder import notify_if_unsuited as notify_if_unsuited  # shim
