from icl.metrics.scores import Sample as Sample  # shim
from icl.metrics.scores import Values as Values  # shim
