import numpy as np
from lifetimes import BetaGeoFitter, GammaGammaFitter

from ubp_platform.tasks.bg_nbd import BgNbd, Buyers


def test_bg_nbd_agrees_with_the_lifetimes_package():
    rng, count = np.random.default_rng(0), 3_000
    times = rng.exponential(1 / rng.gamma(0.8, 0.3, (count, 1)), (count, 200)).cumsum(1)
    age = rng.uniform(20, 40, count)
    repeats = np.minimum((times < age[:, None]).sum(1), rng.geometric(rng.beta(2, 6, count)))
    last = np.where(repeats > 0, times[np.arange(count), repeats - 1], 0)
    value = rng.gamma(4 * (repeats + 1), 1 / rng.gamma(5, 1 / 40, count)) / (repeats + 1)
    buyers = Buyers(repeats.astype(float), last, age, value)
    orders = BetaGeoFitter().fit(repeats, last, age).predict(26, repeats, last, age)
    worth = GammaGammaFitter().fit((repeats + 1)[repeats > 0], value[repeats > 0])
    expected = orders * worth.conditional_expected_average_profit(repeats + 1, value)
    np.testing.assert_allclose(BgNbd.fit(buyers).expected_spend(buyers, 26), expected, rtol=0.08, atol=0.5)
