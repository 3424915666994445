from icl.data.rows import VERDICT as VERDICT  # shim
