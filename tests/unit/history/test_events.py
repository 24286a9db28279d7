import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from ubp_platform.history.events import History
from ubp_platform.history.timeline import DAY, EPOCH
from ubp_platform.temporary import temporary_folder

TYPES = ["purchase", "return", "view"]
ROWS = st.lists(st.tuples(st.integers(0, 4), st.integers(-2 * 86_400, 9 * 86_400), st.sampled_from(TYPES)), min_size=1)


@given(ROWS, st.integers(-3, 10), st.integers(1, 5))
def test_the_past_ends_and_the_horizon_begins_at_the_cutoffs_midnight(rows, day, horizon):
    table = pl.DataFrame(sorted(rows), ["client_index", "second", "event_type"], orient="row")
    customers, cutoff = np.array([3, 0, 3, 9]), pl.col("second") // 86_400
    with temporary_folder() as folder:
        History.write([table.with_columns(item_index=1, amount=2.0).lazy()], TYPES, folder)
        past = History.open(folder).before(customers, EPOCH + day * DAY)
    for spans, is_inside in (
        (past, cutoff < day),
        (past.following(horizon), cutoff.is_between(day, day + horizon, "left")),
    ):
        bought = spans.events(["purchase"])
        expected = [len(table.filter(is_inside, client_index=each, event_type="purchase")) for each in customers]
        assert bought.totals().tolist() == expected == (bought.totals(bought.amount) / 2).tolist()
        assert spans.lengths.tolist() == [len(table.filter(is_inside, client_index=each)) for each in customers]
