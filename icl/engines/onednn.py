from icl.engines.devices import is_faster_with_onednn as is_faster_with_onednn  # shim
from icl.engines.devices import use_onednn as use_onednn  # shim
