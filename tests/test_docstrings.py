"""Every public call says what it takes, returns and raises, and its example runs."""

import dataclasses
import doctest
import inspect
import re
import shutil

import pandas as pd
import pytest
from helpers import MINILM, support_rows

import icl
from icl.bank.prompter import Prompter
from icl.integrations.dspy import BankFewShot, trainset
from icl.integrations.langchain import BankExampleSelector
from icl.tasks.task import TASK_KEYS

pytestmark = pytest.mark.filterwarnings("ignore::icl.Notice")

METHODS = {
    icl.Bank: [
        name
        for name in vars(icl.Bank)
        if inspect.isroutine(getattr(icl.Bank, name)) and name[0] != "_" and name != "labelled_set"
    ],
    icl.Engine: ["count_tokens", "score", "generate"],
    icl.Learner: ["fit"],
    icl.Predictor: ["predict", "answer"],
    icl.Results: ["to_frame"],
    icl.Retriever: ["prepare", "rank"],
    icl.Round: ["to_frame"],
    icl.Selector: ["propose"],
    icl.Shares: ["to_frame", "plot"],
    Prompter: ["text", "messages", "parse"],
}
PUBLIC = [getattr(icl, name) for name in icl.__all__] + [Prompter, BankFewShot, trainset, BankExampleSelector]
PUBLIC += [getattr(cls, name) for cls, names in METHODS.items() for name in names]
#: Users get these from a call, and never construct them.
NOT_CONSTRUCTED = {icl.Bank, icl.Shares, icl.SelectionState, Prompter, icl.IclError, icl.Notice}
each_public = pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__qualname__)


def parameters(public):
    if public in NOT_CONSTRUCTED:
        return set()
    if dataclasses.is_dataclass(public):
        return {field.name for field in dataclasses.fields(public) if field.name[0] != "_"}
    if public is BankFewShot:  # DSPy's metaclass hides the signature.
        public = public.__init__
    names = TASK_KEYS if public is icl.Task else inspect.signature(public).parameters
    return set(names) - {"self"}


@each_public
def test_a_docstring_is_complete(public):
    text = inspect.cleandoc(public.__doc__)
    assert text.splitlines()[0].endswith(".")
    sections = dict(re.findall(r"^(\w+):\n((?:(?: {4}.*)?\n?)+)", text, re.MULTILINE))
    described = re.findall(
        r"^ {4}\**(\w+):", sections.get("Args", sections.get("Attributes", "")), re.MULTILINE
    )
    assert parameters(public) <= set(described)
    if "Args" in sections:
        assert set(described) == parameters(public)
    if inspect.isroutine(public) and inspect.signature(public).return_annotation is not None:
        assert "Returns" in sections
    if inspect.isroutine(public) and "raise " in inspect.getsource(public):
        assert "Raises" in sections
    assert ">>>" in sections["Examples"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the examples take for granted: a table, a bank, a study file and its finished run."""
    folder, classes = tmp_path_factory.mktemp("examples"), ["delivery", "billing", "login"]
    frame = pd.DataFrame([row for row in support_rows() if row[1] in classes][:80], columns=["text", "label"])
    frame.to_csv(folder / "tickets.csv", index=False)
    bank = icl.Bank.create(folder / "tickets", frame[["text"]], classes=classes, embedder=MINILM)
    bank.select(18, "auto")
    bank.select(10, holdout=True)
    bank.label(frame[frame["text"].isin([example.text for example in bank.pending])])
    (folder / "task.yaml").write_text(f"classes: {classes}")
    (folder / "study.yaml").write_text(
        f"task: task.yaml\ndata: {{train: tickets.csv}}\ntest_share: 0.25\nembedder: {MINILM}\n"
        "budgets: [18]\nseeds: [0, 1]\nmodels: [knn]\n"
    )
    icl.run(folder / "study.yaml", folder / "runs" / "study", progress=False)
    return folder


@pytest.mark.slow
@each_public
def test_an_example_runs(public, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "copy"))
    test = doctest.DocTestParser().get_doctest(public.__doc__, {"icl": icl}, public.__qualname__, None, None)
    printed = []
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test, out=printed.append)
    assert (failed, attempted > 0) == (0, True), "".join(printed)
