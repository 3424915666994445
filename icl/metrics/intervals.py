"""95% intervals."""


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    from scipy.stats import binomtest

    low, high = binomtest(successes, trials).proportion_ci(method="wilson")
    return float(low), float(high)
