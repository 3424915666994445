"""Says what a cost limit or a dry run cannot cover."""

from collections.abc import Iterable

from icl.core.errors import IclError, notify
from icl.core.spending import has_cost_limit, is_dry_run
from icl.learners.learner import Learner


def notify_if_uncovered(parts: Iterable[object]) -> None:
    """Names the users' own classes among these learners and methods, since they may hold a paid model."""
    inner = [getattr(part, "llm", part) for part in parts]
    engines = [part.few_shot.engine for part in inner if isinstance(part, Learner) and part.few_shot]
    own = dict.fromkeys(
        type(part).__name__ for part in (*inner, *engines) if not type(part).__module__.startswith("icl.")
    )
    if own and is_dry_run():
        notify(
            f"The dry run cannot count what your own code ({', '.join(own)}) would spend on a language model."
        )
    elif own and has_cost_limit():
        notify(
            f"The cost limit covers the openai: models that your own code ({', '.join(own)}) loads with "
            "icl-kit, and cannot cover what it asks in another way, or from its own threads."
        )


def asks_server(learner: Learner) -> bool:
    return bool(learner.few_shot and learner.few_shot.engine.remote)


def limit_would_lose_replies(learner: Learner) -> bool:
    """Whether a stop at the present cost limit would lose replies that were paid for."""
    few_shot = learner.few_shot
    return bool(has_cost_limit() and few_shot and few_shot.engine.remote and not few_shot.caches_replies)


def require_cap_holds(learner: Learner | None) -> None:
    """Under a cost limit, says what the limit cannot cover, and refuses what a stop would lose."""
    if learner is None:
        return
    notify_if_uncovered([learner])
    if limit_would_lose_replies(learner):
        raise IclError("With `cache: false`, a stop at the cost limit would lose paid replies.")
