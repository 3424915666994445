"""A saved model: a folder with a predictor's state, its encoder and a model card. See docs/formats.md."""

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any

from jinja2 import Environment, PackageLoader

from icl.core.errors import IclError, notify
from icl.core.files import inside, stored_bytes, user_path, write_atomic, write_json, writing
from icl.core.hashing import digest
from icl.core.installation import release
from icl.core.numerics import plain_numbers
from icl.core.records import Demonstration, Example
from icl.core.serialization import Array, deserialize, serialize
from icl.core.spending import CostTracker, billed_to
from icl.embedding.encoders import EncoderSpec
from icl.embedding.pool import TextPool
from icl.embedding.record import EmbedderRecord
from icl.embedding.saving import load_embedder, save_embedder
from icl.learners.labelled_set import LabelledSet
from icl.learners.predictor import AnyState, Predictor, Restoring
from icl.learners.recall import Cutoff, RecallTarget, read_promise
from icl.learners.validated import Provenance, ValidatedPredictor, Validation, validated
from icl.metrics.thresholds import PrecisionTarget
from icl.tasks.task import StoredTask

FORMAT = 1
MANIFEST, STATE, CARD, ENCODER, NETWORK = (
    "model.json",
    "predictor.safetensors",
    "README.md",
    "encoder",
    "network",
)


@dataclass(frozen=True, eq=False)
class _Space:
    embedder: EmbedderRecord
    mean: Array


class _SavedPool(TextPool):
    """All that a saved model keeps of its pool: the space that queries are embedded in, if it needs one."""

    def __init__(self, space: _Space | None, folder: Path, given: EncoderSpec | None) -> None:
        if space:
            super().__init__((), load_embedder(space.embedder, folder, given))
            self.mean = space.mean


@dataclass(frozen=True, eq=False)
class _SavedModel:
    task: StoredTask
    provenance: Provenance
    state: AnyState
    #: None for a network that has no use for the embedder.
    space: _Space | None
    validation: Validation
    target: PrecisionTarget | None
    #: The id, the inputs and the label of each, for a model that prompts.
    demonstrations: list[tuple[str, dict[str, str], Any]]
    recall: RecallTarget | None = None


def is_saved_model(path: str | Path) -> bool:
    return (user_path(path) / MANIFEST).is_file()


def save_model(predictor: Predictor, path: str | Path, *, with_demonstrations: bool) -> None:
    if predictor.gives_prompts and not with_demonstrations:
        raise IclError(
            f"This model prompts with its {len(predictor.demonstrations)} labelled texts, so the saved model "
            "would hold them. To allow that, add --with-demonstrations (in Python, with_demonstrations=True)."
        )
    folder = user_path(path)
    with writing(folder):
        _require_replaceable(folder)
        is_new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with TemporaryDirectory(prefix=".draft-", dir=folder) as draft:
                _write(validated(predictor), Path(draft))
                _move_in(Path(draft), folder)
        except BaseException:
            if is_new:
                shutil.rmtree(folder, ignore_errors=True)
            raise


def load_model_folder(
    path: str | Path,
    /,
    *,
    precision: float | None = None,
    recall: Mapping[str, float] | None = None,
    confidence: float | None = None,
    max_cost: float | None = None,
    embedder: EncoderSpec | None = None,
    **settings: Any,
) -> ValidatedPredictor:
    folder = user_path(path).absolute()
    _check_format(folder)
    saved = deserialize(_SavedModel, inside(folder, STATE))
    if settings and not saved.state.language_model:
        raise IclError(
            f"A saved model is fitted already, and takes no `{min(settings)}`. Export it again instead."
        )
    promise = read_promise(precision, recall, confidence, saved.target or saved.recall)
    cost_tracker = CostTracker(plain_numbers(max_cost))
    with billed_to(cost_tracker):
        pool = _SavedPool(saved.space, folder / ENCODER, embedder)
        demos = [Demonstration(Example(key, fields), label) for key, fields, label in saved.demonstrations]
        labelled = LabelledSet(saved.task, pool, demos)
        inner = saved.state.restore(Restoring(labelled, folder, plain_numbers(settings)))
    predictor = ValidatedPredictor(
        inner, labelled, saved.provenance, saved.validation, cost_tracker, watches_queries=bool(saved.space)
    )
    return predictor.with_promise(promise)


def _write(predictor: ValidatedPredictor, folder: Path) -> None:
    state, labelled = predictor.serialize(folder), predictor.labelled
    provenance, validation, space = predictor.provenance, predictor.validation, None
    if state.needs_embedder or validation.scorer:
        with billed_to(predictor.cost_tracker):
            space = _Space(save_embedder(labelled.pool.embedder, folder / ENCODER), labelled.pool.mean)
    demos = predictor.demonstrations if predictor.gives_prompts else []
    saved = _SavedModel(
        predictor.task,
        replace(provenance, model=_without_path(provenance.model), sample=None),
        state,
        space,
        validation if space else replace(validation, novelty=None),
        predictor.target,
        [(demo.example.id, dict(demo.example.fields), demo.output) for demo in demos],
        predictor.recall,
    )
    write_atomic(folder / STATE, serialize(saved))
    manifest = _manifest(saved, predictor.cutoffs)
    templates = Environment(
        loader=PackageLoader("icl.learners", "."), trim_blocks=True, keep_trailing_newline=True
    )
    # As JSON in a code block, a user's name stays text.
    templates.filters["quoted"] = lambda text: json.dumps(text, ensure_ascii=False)
    card = templates.get_template("model_card.md").render(
        manifest,
        has_network=(folder / NETWORK).exists(),
        # Any model may hold a `hybrid`, to judge its answers or to retrieve.
        had_teachers=bool(provenance.model_labels or labelled.model_labels),
    )
    write_atomic(folder / CARD, card)
    files = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    write_json(folder / MANIFEST, manifest | {"files": files, "card_digest": _card_digest(folder)})


def _without_path(spec: str) -> str:
    """A path would tell of this machine."""
    scheme, _, name = spec.partition(":")
    return f"{scheme}:{PurePath(name).name}" if PurePath(name).is_absolute() else spec


def _card_digest(folder: Path) -> str:
    """Whatever git has done to its line endings."""
    return digest((folder / CARD).read_text(encoding="utf-8", errors="replace").split())


def _manifest(saved: _SavedModel, cutoffs: list[Cutoff]) -> dict[str, Any]:
    """The model card's facts."""
    embedder = saved.space and saved.space.embedder
    score, caveats = saved.validation.score, list(saved.validation.caveats)
    if score and (skipped := len(saved.validation.is_right) - score["n"]):
        caveats.append(f"People skipped {skipped} more. If such texts are hard, the score is too high.")
    return {
        "format": FORMAT,
        "icl_kit": release(),
        "model": saved.provenance.model,
        "language_model": saved.state.language_model and _without_path(saved.state.language_model),
        "task": saved.task.name,
        "inputs": saved.task.inputs,
        "classes": list(saved.task.classes),
        "multi_label": saved.task.multi_label,
        "encoder": embedder and {"name": embedder.name, "revision": embedder.revision},
        "labels": saved.provenance.labels,
        "model_labels": {_without_path(name): count for name, count in saved.provenance.model_labels.items()},
        "holdout": score and score | {"caveats": caveats},
        "precision": saved.target and vars(saved.target),
        "recall": list(map(vars, cutoffs)),
        "texts": len(saved.demonstrations),
    }


def _require_replaceable(folder: Path) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise IclError(f"{folder} is a file, and a saved model is a folder. Choose another name.")
    names = {entry.name for entry in folder.iterdir() if not entry.name.startswith(".")}
    if names and STATE not in names:
        raise IclError(
            f"{folder} is neither empty nor a saved model, and is left as it is. Choose another name."
        )


def _move_in(draft: Path, folder: Path) -> None:
    """Replaces an earlier model's files, and no others. A folder that has a manifest is whole."""
    earlier = {}
    with suppress(OSError, ValueError, TypeError):
        earlier = dict(json.loads((folder / MANIFEST).read_bytes()))
    if (folder / CARD).exists() and _card_digest(folder) != earlier.get("card_digest"):
        kept = (folder / CARD).rename(folder / f"README.{_card_digest(folder)[:8]}.md")
        notify(f"The model card had been edited. That version is now {kept}.")
    (folder / MANIFEST).unlink(missing_ok=True)
    for file in [*folder.glob(f"{ENCODER}/**/*"), *folder.glob(f"{NETWORK}/**/*")]:
        if (name := file.relative_to(folder).as_posix()) in earlier.get("files", ()):
            inside(folder, name).unlink()
    for file in sorted(filter(Path.is_file, draft.rglob("*")), key=lambda file: file == draft / MANIFEST):
        target = inside(folder, *file.relative_to(draft).parts)
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)


def _check_format(folder: Path) -> None:
    if not is_saved_model(folder):
        raise IclError(
            f"{folder} is not a saved model: it has no {MANIFEST}. Make one with `icl export --format model`."
        )
    try:
        version = json.loads(stored_bytes(folder / MANIFEST).decode("utf-8-sig"))["format"]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise IclError(f"{folder / MANIFEST} is damaged: it does not give the format.") from None
    if version != FORMAT:
        raise IclError(
            f"{folder} has model format {version!r:.20}, and this icl-kit reads up to {FORMAT}. "
            "Upgrade icl-kit."
        )
