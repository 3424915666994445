"""Stores a trained network as ONNX with its tokenizer, and runs that without PyTorch."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from icl.core.errors import IclError, first_line, located
from icl.core.files import inside, stored_bytes, write_atomic
from icl.core.onnx_export import onnx_session
from icl.core.records import Example, Prediction
from icl.core.serialization import Array
from icl.embedding.onnx_encoder import MODEL_FILE, TOKENIZER_FILE
from icl.learners.labelled_set import LabelledSet
from icl.learners.network.inputs import Batch, Encoded, InputFormat, Inputs
from icl.learners.network.scoring import Scorer
from icl.learners.predictor import LeftOut, ModelOutputs, Predictor, PredictorState, Restoring
from icl.learners.saving import NETWORK

if TYPE_CHECKING:
    from icl.learners.network.training import ModelRunner

#: The start of the names of the ONNX inputs that hold the text without its prompt.
PLAIN = "plain_"
#: A saved model holds its answers to these, so they are part of its format.
PROBES = (
    "Where is my order?",
    "I was charged twice, and the new account is not good!",
    "Größe, ÉTÉ, 日本語 и 🙂 <mask> [SEP]\n\n1 2 3",
)
#: How far a probability in ONNX may be from that in PyTorch, as a share of it.
TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class NetworkState(PredictorState):
    needs_embedder = False

    input_format: InputFormat
    #: The probabilities for the `PROBES`, which show that the files still give the trained network's answers.
    probes: Array

    def restore(self, context: Restoring) -> Predictor:
        return _SavedNetwork(context.labelled, self, inside(context.folder, NETWORK))


def save_network(original: "ModelRunner", folder: Path) -> NetworkState:
    """Writes the files into the model's `folder`, and raises unless they give the original's answers."""
    inputs, folder = original.inputs, folder / NETWORK
    with located("The network cannot be saved"):
        if inputs.definition is None:
            raise IclError("its tokenizer has no form that runs without transformers.")
        write_atomic(folder / TOKENIZER_FILE, inputs.definition)
        usual = _probes(inputs, PROBES)
        original.export(usual[:2], folder / MODEL_FILE)
        saved = _OnnxScorer(inputs, folder / MODEL_FILE)
        too_long = " ".join(islice(cycle(PROBES[1].split()), inputs.format.max_tokens))
        # Other sizes than were traced, with and without padding.
        for items in usual, _probes(inputs, ["a"]), _probes(inputs, [too_long]) + usual[:1]:
            if not saved.gives(items, original.read(items).probabilities):
                raise IclError("in ONNX form it gives other answers.")
    return NetworkState(inputs.format, original.read(usual).probabilities)


def onnx_inputs(inputs: Inputs, items: Sequence[Encoded]) -> Batch:
    """All that a file may take. It has inputs only for those that its network uses."""
    return inputs.batch(items) | {PLAIN + name: array for name, array in inputs.plain_batch(items).items()}


def _probes(inputs: Inputs, texts: Sequence[str]) -> list[Encoded]:
    task = inputs.task
    placeholder, names = task.placeholder.fields, task.output_type.text_inputs
    return [inputs.encode(Example("", {**placeholder, **dict.fromkeys(names, text)})) for text in texts]


class _OnnxScorer(Scorer):
    def __init__(self, inputs: Inputs, path: Path) -> None:
        super().__init__(inputs)
        self._path, self._session = path, onnx_session(path)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.inputs, self._path)

    def read(self, items: Sequence[Encoded]) -> ModelOutputs:
        def run(positions: list[int]) -> list[NDArray[np.float32]]:
            batch = onnx_inputs(self.inputs, [items[position] for position in positions])
            try:
                arguments = {one.name: batch[one.name] for one in self._session.get_inputs()}
                return [np.asarray(self._session.run(["output"], arguments)[0], np.float32)]
            except Exception as error:  # onnxruntime's errors share no base class.
                raise IclError(f"in ONNX form it fails: {first_line(error)}") from None

        return self._score(items, run)

    def gives(self, items: Sequence[Encoded], wanted: NDArray[np.float64]) -> bool:
        found = self.read(items).probabilities
        return found.shape == wanted.shape and np.allclose(found, wanted, rtol=TOLERANCE, atol=1e-9)


class _SavedNetwork(Predictor):
    def __init__(self, labelled: LabelledSet, state: NetworkState, folder: Path) -> None:
        super().__init__(labelled)
        self._state, self._folder = state, folder
        with located(f"The network in {folder} cannot be used"):
            definition = stored_bytes(inside(folder, TOKENIZER_FILE)).decode(errors="replace")
            if not (path := inside(folder, MODEL_FILE)).is_file():
                raise IclError(f"{MODEL_FILE} is missing.")
            self._model = _OnnxScorer(Inputs(self.task, definition, state.input_format), path)
            if not self._model.gives(_probes(self._model.inputs, PROBES), state.probes):
                raise IclError("it no longer gives the answers that it was saved with.")

    def answer(self, queries: Sequence[Example], left_out: LeftOut) -> list[Prediction]:
        return self._model.predict(queries)

    def serialize(self, folder: Path) -> PredictorState:
        (folder / NETWORK).mkdir()
        for path in filter(Path.is_file, self._folder.iterdir()):
            shutil.copyfile(inside(self._folder, path.name), folder / NETWORK / path.name)
        # The folder may have been replaced since it was loaded.
        _SavedNetwork(self.labelled, self._state, folder / NETWORK)
        return self._state
