"""`adaptive`: picks typical rows, and those whose labels say most about rows that the model is unsure of."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt
from scipy.linalg import cholesky, solve_triangular

from icl.core.hashing import generator
from icl.core.registry import with_settings
from icl.embedding.features import Features, Matrix, kernel
from icl.embedding.geometry import l2_normalize
from icl.embedding.graph import Indices
from icl.embedding.pool import Pool
from icl.embedding.sample import vector_features
from icl.embedding.space import Smoother
from icl.learners.hybrid.learner import Hybrid
from icl.learners.hybrid.scores import margins
from icl.learners.hybrid.teacher import USUAL_KERNEL_WEIGHTS
from icl.learners.learner import Capability, Learner, has_enough_classes
from icl.selection.checks import disputed_rows
from icl.selection.selector import Selector
from icl.selection.state import SelectionState
from icl.tasks.task import Task

Weights = NDArray[np.float64]
#: Some rows' features, and the weights of the kernels that their covariance is computed with.
View = tuple[Features, Mapping[str, float]]

#: The noise of the Gaussian processes whose variance the picks reduce.
NOISE = 0.2
#: A row's weight is its rank in uncertainty, from 0 to 1, to this power.
UNCERTAINTY_POWER = 3
#: A round of a study has this many rows, or a third of the labels so far if that is more.
MIN_ROUND = 6
#: Picks are made in stages of this many, each among the heaviest rows that are left.
STAGE_PICKS = 500
STAGE_CANDIDATES = 2000
#: The process is conditioned on the latest labelled or picked rows. The model has learnt from older ones.
MAX_CONDITIONED_ROWS = 3000


@with_settings
class Adaptive(Selector):
    """Greedily minimises a Gaussian process's posterior variance, summed over the pool with weights.

    For every other pick all rows weigh the same, which gives the typical texts that a model which retrieves
    needs. For the rest a row weighs more, the narrower the model's margin on it, or where outputs cannot be
    listed, the lower its confidence. Without a model, all picks are typical ones. Where models have labelled
    the pool, some picks are checks of their most disputed labels.
    `batch` is the size of a study's rounds.
    """

    nested = True
    accepts_model = True
    usual_model = "hybrid"

    batch: PositiveInt | None = None

    def needs_for(self, task: Task) -> frozenset[Capability]:
        return frozenset({"probabilities"} if task.output_type.is_closed else ())

    def own_learner(self, task: Task) -> Learner | None:
        return Hybrid() if task.output_type.has_labels and has_enough_classes(task) else None

    def round_size(self, labelled: int) -> int:
        return self.batch or max(MIN_ROUND, labelled // 3)

    def propose(self, state: SelectionState, count: int) -> Sequence[int]:
        # A round that a budget cuts short has the first picks of the full round.
        full_round = self.round_size(len(state.labelled)) if state.is_simulated else self.batch or count
        rows = state.sample(max(self.most_rows_read, full_round))
        # Shuffled, so that the heaviest of rows with equal weights are a random sample.
        rows = generator(state.seed, "adaptive").permutation(rows)
        weights, probabilities = _ask_model(state, rows)
        turns = len(state.labelled) + np.arange(min(full_round, len(rows)))
        is_check, disputed = disputed_rows(state, rows, turns, probabilities)
        is_typical = ~is_check & (((len(state.labelled) + np.cumsum(~is_check)) % 2 == 1) | (weights is None))
        is_unsure = ~(is_typical | is_check)
        picks = np.empty(len(turns), np.intp)
        as_hybrid = partial(_as_hybrid_sees, state.pool)
        picks[is_check] = checks = _pick(
            state, disputed, np.ones(len(disputed)), as_hybrid, is_check.sum(), []
        )
        by_cluster = partial(_by_cluster, state.pool, probabilities)
        picks[is_typical] = typical = _pick(
            state, rows, np.ones(len(rows)), by_cluster, is_typical.sum(), checks
        )
        if weights is not None:
            picks[is_unsure] = _pick(state, rows, weights, as_hybrid, is_unsure.sum(), checks + typical)
        chosen: list[int] = picks[:count].tolist()
        return chosen


def _pick(
    state: SelectionState,
    rows: Indices,
    weights: Weights,
    view_of: Callable[[Indices], View],
    count: int,
    earlier: list[int],
) -> list[int]:
    """So many of the `rows`, given the labelled ones and the `earlier` picks of this round."""
    heaviest_first = np.argsort(-weights, kind="stable")
    picks: list[int] = []
    while len(picks) < count:
        candidates = heaviest_first[~np.isin(rows[heaviest_first], earlier + picks)][:STAGE_CANDIDATES]
        known = np.array([*state.labelled, *earlier, *picks][-MAX_CONDITIONED_ROWS:], dtype=np.intp)
        features, kernels = view_of(np.concatenate([rows[candidates], known]))
        covariance = posterior_covariance(features[: len(candidates)], features[len(candidates) :], kernels)
        best = reduce_variance(covariance, weights[candidates], min(STAGE_PICKS, count - len(picks)))
        picks += rows[candidates[best]].tolist()
    return picks


def _by_cluster(pool: Pool, probabilities: Mapping[int, Weights], rows: Indices) -> View:
    """Rows are alike if they share a cluster and a likely class. So each class gets its typical texts."""
    vectors = pool.features(rows).vectors
    smoothed = Smoother.over(vectors[:STAGE_CANDIDATES])(vectors)
    classes = np.array([probabilities[row] for row in rows], np.float32) ** 2 if probabilities else smoothed
    return vector_features(np.hstack([smoothed, l2_normalize(classes)])), {"vectors": 1}


def _as_hybrid_sees(pool: Pool, rows: Indices) -> View:
    return pool.features(rows), USUAL_KERNEL_WEIGHTS


def _ask_model(state: SelectionState, rows: Indices) -> tuple[Weights | None, Mapping[int, Weights]]:
    """Each row's weight, and from a cheap model the probabilities of these and the latest labelled rows."""
    model, by_row = state.acquisition_model, {}
    if model is None or not (state.labels or model.traits.predicts_zero_shot):
        return None, {}
    if model.has_candidates:
        asked = [*rows.tolist(), *(state.labelled[-MAX_CONDITIONED_ROWS:] if model.traits.is_cheap else ())]
        probabilities = model.outputs(state.labels, asked).probabilities
        row_margins = margins(probabilities[: len(rows)])
        if model.traits.is_cheap:
            by_row = dict(zip(asked, np.nan_to_num(probabilities, copy=False), strict=True))
    else:
        row_margins = np.exp(np.array([one.confidence for one in model(state.labels, rows.tolist())], float))
    # A row that the model could not read counts as certain. Rounding makes equal margins tie.
    row_margins = np.nan_to_num(row_margins, nan=1).round(6)
    as_sure_or_surer = len(rows) - np.searchsorted(np.sort(row_margins), row_margins)
    return (as_sure_or_surer / len(rows)) ** UNCERTAINTY_POWER, by_row


def posterior_covariance(candidates: Features, known: Features, weights: Mapping[str, float]) -> Matrix:
    covariance = kernel(candidates, candidates, weights)
    if len(known):
        gram = kernel(known, known, weights) + NOISE * np.eye(len(known), dtype=np.float32)
        explained = solve_triangular(
            cholesky(gram, lower=True), kernel(known, candidates, weights), lower=True
        )
        covariance -= explained.T @ explained
    return covariance


def reduce_variance(covariance: Matrix, weights: Weights, count: int) -> list[int]:
    """Repeatedly picks the j with the largest Σ_i weight_i · S_ij² / (S_jj + noise), and conditions S on it.

    Conditioning subtracts v vᵀ from S. Only the vectors v are kept, so a pick costs one product with S.
    """
    row_weights = weights.astype(np.float32)
    variances = covariance.diagonal().astype(np.float64)
    numerators = ((covariance * covariance) @ row_weights).astype(np.float64)
    updates = np.zeros((count, len(covariance)), np.float32)
    picks: list[int] = []
    for step in range(count):
        gains = numerators / (variances + NOISE)
        gains[picks] = -np.inf
        best = int(gains.argmax())
        picks.append(best)
        earlier = updates[:step]
        updates[step] = (covariance[best] - earlier[:, best] @ earlier) / np.sqrt(variances[best] + NOISE)
        update = updates[step]
        weighted = row_weights * update
        product = covariance @ weighted - (earlier @ weighted) @ earlier
        numerators += update * (update * (weighted @ update) - 2 * product)
        variances -= update * update
    return picks
