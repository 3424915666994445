from icl.embedding.features import split_pair as split_pair  # shim
