from icl.learners.network.training import NetworkTrainer as MaskedTrainer  # noqa: F401
