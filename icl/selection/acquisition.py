from icl.selection.state import AcquisitionModel as AcquisitionModel  # shim
