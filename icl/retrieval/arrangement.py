from icl.retrieval.registry import runs_model as runs_model  # shim
from icl.retrieval.registry import unarranged as unarranged  # shim
