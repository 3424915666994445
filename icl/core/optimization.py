from icl.core.numerics import minimize as minimize  # shim
