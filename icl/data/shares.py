from icl.data.sampling import deal as deal  # shim
from icl.data.sampling import share_sizes as share_sizes  # shim
