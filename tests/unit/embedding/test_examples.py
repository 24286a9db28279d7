import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from ubp_platform.embedding.examples import validation_window


@given(cutoffs=st.integers(1, 12), step=st.integers(1, 20), horizon=st.integers(1, 40))
def test_no_event_is_a_label_in_both_training_and_validation(cutoffs, step, horizon):
    days = pl.Series("cutoff", np.arange(cutoffs, dtype=np.int32) * step).cast(pl.Date)
    snapshots = pl.DataFrame({"client_id": range(10)}).join(days.to_frame(), how="cross")
    trained, held = (snapshots[rows] for rows in validation_window(snapshots, horizon))
    gaps = trained.join(held, "client_id").select((pl.col("cutoff_right") - pl.col("cutoff")).dt.total_days())
    assert len(trained) and len(held) and (gaps.to_series() >= horizon).all()
