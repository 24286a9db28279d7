import numpy as np
import pytest
from scipy import sparse

from ubp_platform.features.customers import Catalogue, Past
from ubp_platform.features.signs import PRIOR_VISITS, Rates, Signs, sign_features
from ubp_platform.history.visits import BROWSE, PURCHASE, Visits

PRODUCT, ITS_PAGE, OTHER_PAGE, ITEMS = 1, 2, 3, 4
EVENTS = [  # customer, day, kind, item
    *[(0, 1, BROWSE, ITS_PAGE), (0, 5, PURCHASE, PRODUCT)],
    *[(1, 1, BROWSE, OTHER_PAGE), (1, 16, PURCHASE, PRODUCT)],  # over a horizon later
    *[(2, 3, PURCHASE, PRODUCT), (2, 4, BROWSE, OTHER_PAGE)],  # the other way round
    (3, 19, BROWSE, ITS_PAGE),
    *[(4, 18, BROWSE, OTHER_PAGE), (4, 20, PURCHASE, PRODUCT)],  # from the cut-off on
]


def past_of(events, cutoff):
    """Each item is a category of its own."""
    customer, day, kind, item = np.array(events).T
    identity, ones = sparse.eye_array(ITEMS, dtype=np.float32, format="csr"), np.ones(len(day), np.float32)
    catalogue = Catalogue(np.zeros(ITEMS), np.zeros((ITEMS, 1)), identity, [PURCHASE, BROWSE])
    return Past(
        Visits(np.arange(customer.max() + 1), customer, day, kind, ones, ones, day, identity[item]),
        cutoff,
        14,
        catalogue,
    )


def test_a_page_is_a_sign_of_what_was_bought_soon_after_it_and_before_the_cutoff():
    past = past_of(EVENTS, 20)
    rates = Signs(past).rates(past.visits.items[:, [PRODUCT]])
    rate = 1 / (2 + PRIOR_VISITS)
    assert rates.plain[BROWSE].toarray()[:, 0] == pytest.approx([0, 0, rate, 0])

    listed = sign_features({"signs": (rates, np.zeros(5, int))}, past, np.arange(5))
    assert listed["browse_signs_latest"] == pytest.approx([0, 0, 0, rate, 0]), "the first customer's visit is spent"
    columns, rows = np.ogrid[:1, :5]
    for name, values in sign_features({"signs": (rates, columns)}, past, rows).items():
        assert values[0] == pytest.approx(listed[name])


def test_a_page_is_a_sign_of_buying_at_all():
    past = past_of(EVENTS, 20)
    found = Signs(past).of_any_purchase(past)["browse_purchase_signs_latest"]
    assert found == pytest.approx([0, 0, 0, 1 / (2 + PRIOR_VISITS), 0])


def test_a_purchase_leads_to_what_followed_it_and_a_recent_one_counts_for_the_time_it_has_had():
    printer, ink = 0, 1
    purchases = [(0, 1, printer), (0, 40, ink), (1, 1, printer), (1, 50, ink), (2, 79, printer)]
    past = past_of([(customer, day, PURCHASE, item) for customer, day, item in purchases], 100)
    sequels = Signs(past).sequels(past.visits.items[:, [printer, ink]])
    assert sequels[[printer, ink]] == pytest.approx(np.array([[0, 1 / (2.5 + PRIOR_VISITS)], [0, 0]]))
    of_buying = Signs(past).of_any_purchase(past)["items_sequel_latest"]
    assert (of_buying > 0).tolist() == [False, False, True]


def test_looking_at_the_same_page_again_shows_intent():
    looks = [(0, 5, ITS_PAGE), (0, 19, ITS_PAGE), (1, 5, OTHER_PAGE), (1, 19, ITS_PAGE)]
    activity = past_of([(customer, day, BROWSE, item) for customer, day, item in looks], 19 + 1).activity
    assert activity["browse_last_familiarity"] == pytest.approx([2 ** (-15 / 14), 0])


def test_a_page_that_comes_before_everything_is_no_sign_among_many_products():
    visitors = [(each, 1, BROWSE, OTHER_PAGE) for each in range(100)]
    past = past_of(sorted([*visitors, (0, 2, BROWSE, ITS_PAGE), (0, 5, PURCHASE, PRODUCT)]), 20)
    rates = Signs(past).rates(past.visits.items[:, [PRODUCT]], least=0.02).plain[BROWSE]
    assert rates.nnz == 1 and rates[ITS_PAGE, 0] == pytest.approx(1 / (1 + PRIOR_VISITS))


def test_reading_the_rates_never_writes_to_them_since_threads_share_them():
    unsorted = sparse.csr_array((np.float32([0.1, 0.2]), [1, 0], [0, 0, 0, 2, 2]), (ITEMS, 2))
    rates = Rates({BROWSE: unsorted})
    for each in (rates.plain[BROWSE], rates.squared[BROWSE]):
        each.data.flags.writeable = each.indices.flags.writeable = False
    found = sign_features({"signs": (rates, np.array([0, 1]))}, past_of(EVENTS, 20), np.array([3, 3]))
    assert found["browse_strong_signs_latest"] == pytest.approx([0.04, 0.01])
