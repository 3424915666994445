"""A small real study. Its support messages are model-written and model-labelled."""

from pathlib import Path

STUDY = Path(__file__).parent / "study.yaml"
