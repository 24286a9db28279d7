from hypothesis import given
from hypothesis import strategies as st

from ubp_platform.config.growth import RULE, Growth
from ubp_platform.config.models import Contrastive

sizes, minutes = st.integers(1, 10**8), st.floats(0.1, 10_000)


def growth(customers, minutes=30, has_browsing=False, has_gpu=False):
    return Growth.of(customers, 20 * customers, has_browsing, minutes, has_gpu)


def test_a_small_shop_has_the_smallest_networks_however_many_its_events():
    small = Growth.of(2_500, 1_500_000, True, 30, False)
    settings = small.applied(Contrastive())
    assert (settings.max_steps, settings.width, settings.feed_forward, settings.max_tokens) == (320, 64, 128, 4)
    assert not small.is_held_back


def test_a_log_with_views_gets_longer_sequences():
    orders, views = (growth(40_000, has_browsing=each).applied(Contrastive()) for each in (False, True))
    assert (orders.max_steps, orders.width, orders.max_tokens, views.max_tokens) == (2_560, 96, 7, 19)


def test_what_the_user_sets_stands():
    settings = growth(10**6).applied(Contrastive(max_steps=320, width=24))
    assert (settings.max_steps, settings.width, settings.feed_forward) == (320, 24, 48)
    assert settings.max_tokens > 4


@given(sizes, minutes, st.booleans())
def test_the_limit_holds_and_says_when_it_was_needed(customers, limit, has_browsing):
    limited, free = (growth(customers, each, has_browsing) for each in (limit, 1e12))
    assert limited.minutes <= limit
    assert limited.is_held_back == (free.minutes > limit)
    assert growth(customers, limit, has_browsing, has_gpu=True).gpu_minutes <= limit


def test_on_a_gpu_the_limit_counts_steps_and_not_their_size():
    assert [growth(10**7, 30, has_browsing, has_gpu=True).size for has_browsing in (False, True)] == [35.7, 35.7]


@given(sizes, sizes, minutes)
def test_a_larger_log_never_gets_a_smaller_model(one, other, limit):
    smaller, larger = (growth(customers, limit) for customers in sorted([one, other]))
    for section, rule in RULE.items():
        for name in rule:
            assert 0 < getattr(smaller.applied(section()), name) <= getattr(larger.applied(section()), name)
