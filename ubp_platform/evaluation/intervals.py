"""Bootstrap intervals over clients."""

import numpy as np

SAMPLES = 100
Estimate = dict[str, float]  # a figure, with the `low` and `high` ends of its 95% interval


def resampling(clients: int, seed: int) -> np.ndarray:
    """Clients by samples: how often each is drawn. Every model meets the same ones, so differences are paired."""
    return np.random.default_rng(seed).poisson(1, (clients, SAMPLES)).astype(np.float32)


def interval(samples: np.ndarray) -> Estimate:
    """NumPy's default rule would cover 93% from 100 samples. With Weibull's, one more falls inside 19 times in 20."""
    low, high = np.nanpercentile(samples, [2.5, 97.5], method="weibull")
    return {"low": float(low), "high": float(high)}


def standing(lead: Estimate) -> str:
    """A difference counts only if its whole interval is on one side of zero."""
    return "ahead" if lead["low"] > 0 else "behind" if lead["high"] < 0 else "within noise"
