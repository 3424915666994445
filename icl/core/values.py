from icl.core.numerics import is_integer as is_integer  # shim
from icl.core.numerics import plain_numbers as plain_numbers  # shim
