"""A small real study, and a bank of the same messages, which are model-written and model-labelled."""

from pathlib import Path

STUDY = Path(__file__).parent / "study.yaml"


def prepare_bank(folder: Path) -> None:
    """Makes an unlabelled bank of the study's pool, to sort by topic. One that exists is kept."""
    from icl.bank.bank import Bank
    from icl.core.yaml_reader import read_yaml

    if not (folder / "bank.json").exists():
        study = read_yaml(STUDY)
        pool, task = STUDY.parent / study["data"]["train"], STUDY.parent / "task.yaml"
        Bank.create(folder, pool, task=task, label_column="", embedder=study["embedder"])
