from icl.metrics.scores import Item as Item  # shim
from icl.metrics.scores import ItemCounts as ItemCounts  # shim
