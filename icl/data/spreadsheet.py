from icl.data.writers import stream_csv as stream_csv  # shim
from icl.data.writers import write_csv as write_csv  # shim
