from icl.core.numerics import allocate as allocate  # shim
from icl.core.numerics import blocks as blocks  # shim
