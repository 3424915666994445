"""A new method is one class. Name it as `own_method:Typical`."""

import numpy as np

import icl


class Typical(icl.Selector):
    """The rows with the most close neighbours, never two that are close to each other."""

    def __init__(self, close=0.4):
        self.close = close

    def propose(self, state, count):
        vectors = state.pool.vectors
        is_close = vectors @ vectors.T >= self.close
        is_covered = is_close[list(state.labelled)].any(axis=0)
        allowed, picks = state.available.copy(), []
        for _ in range(count):
            # Covered rows come last, so that any budget can be filled.
            merit = is_close.sum(axis=1) - len(vectors) * is_covered
            picks.append(int(np.where(allowed, merit, -np.inf).argmax()))
            allowed[picks[-1]] = False
            is_covered |= is_close[picks[-1]]
        return picks
