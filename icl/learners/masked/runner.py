from icl.learners.network.training import ModelRunner  # noqa: F401
