from icl.embedding.space import Smoother as Smoother  # shim
from icl.embedding.space import Smoothing as Smoothing  # shim
from icl.embedding.space import neighbour_count as neighbour_count  # shim
