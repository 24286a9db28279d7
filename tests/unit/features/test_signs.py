import numpy as np
import pytest
from scipy import sparse

from ubp_platform.features.customers import Catalogue, Past
from ubp_platform.features.signs import PRIOR_VISITS, Signs, sign_features
from ubp_platform.history.visits import BROWSE, PURCHASE, Visits

PRODUCT, ITS_PAGE, OTHER_PAGE, ITEMS = 1, 2, 3, 4
EVENTS = [  # customer, day, kind, item
    *[(0, 1, BROWSE, ITS_PAGE), (0, 5, PURCHASE, PRODUCT)],
    *[(1, 1, BROWSE, OTHER_PAGE), (1, 16, PURCHASE, PRODUCT)],  # over a horizon later
    *[(2, 3, PURCHASE, PRODUCT), (2, 4, BROWSE, OTHER_PAGE)],  # the other way round
    (3, 19, BROWSE, ITS_PAGE),
    *[(4, 18, BROWSE, OTHER_PAGE), (4, 20, PURCHASE, PRODUCT)],  # from the cut-off on
]


def test_a_page_is_a_sign_of_what_was_bought_soon_after_it_and_before_the_cutoff():
    customer, day, kind, item = np.array(EVENTS).T
    identity, ones = sparse.eye_array(ITEMS, dtype=np.float32, format="csr"), np.ones(len(day), np.float32)
    catalogue = Catalogue(np.zeros(ITEMS), np.zeros((ITEMS, 1)), identity, [PURCHASE, BROWSE])
    past = Past(Visits(5, customer, day, kind, ones, ones, day, identity[item]), 20, 14, catalogue)
    rates = Signs(past).rates(past.visits.items[:, [PRODUCT]])
    rate = 1 / (2 + PRIOR_VISITS)
    assert rates[BROWSE].toarray()[:, 0] == pytest.approx([0, 0, rate, 0])

    listed = sign_features({"signs": rates}, past, np.arange(5), np.zeros(5, int))
    assert listed["browse_signs_latest"] == pytest.approx([0, 0, 0, rate, 0]), "the first customer's visit is spent"
    columns, rows = np.ogrid[:1, :5]
    for name, values in sign_features({"signs": rates}, past, rows, columns).items():
        assert values[0] == pytest.approx(listed[name])
