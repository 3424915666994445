from icl.core.registry import import_named as import_named  # shim
from icl.core.registry import importable as importable  # shim
from icl.core.registry import is_import_path as is_import_path  # shim
