from icl.tasks.outputs.base import NOTHING as NOTHING  # shim
from icl.tasks.outputs.base import says_nothing_applies as says_nothing_applies  # shim
