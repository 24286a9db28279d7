"""The checks of an asset that holds a vector for each requested customer."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ubp_platform.cluster import SHARDS_AT_ONCE
from ubp_platform.defs.asset import Asset, Check, Step, Verdict
from ubp_platform.features.dataset import aligned
from ubp_platform.store.cache import AssetOutput, Metadata
from ubp_platform.warehouse.tables import files_of

_MEASURED_AT_ONCE = 8_192  # rows


class Totals(NamedTuple):
    """Of some vectors. Those that are not finite are only counted."""

    rows: int
    not_finite: int
    sums: np.ndarray
    squares: np.ndarray


def checked(asset: Asset, is_embedding: bool = False, width: int | None = None, may_skip: bool = False) -> Asset:
    """With `may_skip`, a customer who has no row counts as zeros. Features may be alike for all, but no embedding."""
    name, totals = asset.name, _embedding_totals if is_embedding else _feature_totals

    def write(step: Step, **given: Any) -> Metadata:
        if skipped := asset.write(step, **given):
            return skipped

        def totals_of(shard: int) -> list[Totals]:
            rows = pl.read_parquet(files_of(step.out, shard), glob=False)
            table = aligned(rows, step.warehouse.read("snapshots", shard), name)
            return list(map(totals, table.iter_slices(_MEASURED_AT_ONCE)))

        with ThreadPoolExecutor(SHARDS_AT_ONCE) as pool:
            return _measured(list(chain.from_iterable(pool.map(totals_of, step.warehouse.filled_shards()))))

    def shape(output: AssetOutput, snapshots: AssetOutput) -> Verdict:
        found, clients = output.metadata, snapshots.metadata["rows"]
        if "skipped" in found:
            return Verdict(True, found["skipped"])
        passed = (may_skip or found["rows"] == clients) and found["width"] == (width or found["width"])
        return Verdict(
            passed, f"{found['rows']:,} vectors of width {found['width']} for {clients:,} requested customers."
        )

    def values(output: AssetOutput) -> Verdict:
        found = output.metadata
        if "skipped" in found:
            return Verdict(True, found["skipped"])
        if found["not_finite"]:
            return Verdict(False, f"{found['not_finite']:,} vectors hold NaN or infinity.")
        if is_embedding and found["rows"] > 1 and found["spread"] <= 1e-3 * found["size"]:
            return Verdict(False, "The vectors have collapsed: every customer has much the same one.")
        return Verdict(True, f"All values are finite, with a mean standard deviation of {found['spread']:.3f}.")

    checks = (
        Check("shape", "One vector for each requested customer" + (f", {width} wide." if width else "."), shape),
        Check("values", "The values are finite" + (" and not collapsed." if is_embedding else "."), values),
    )
    return replace(asset, write=write, checks=checks, reads=(*asset.reads, "snapshots", "sharding"))


def _feature_totals(table: pl.DataFrame) -> Totals:
    return _totals(table.cast(pl.Float32).fill_null(0).to_numpy(), np.float32)


def _embedding_totals(table: pl.DataFrame) -> Totals:
    return _totals(table["embedding"].to_numpy(), np.float16)


def _totals(matrix: np.ndarray, stored_as: type[np.floating]) -> Totals:
    """What the type cannot hold is infinite."""
    is_finite = np.maximum(matrix.max(1), -matrix.min(1)) <= np.finfo(stored_as).max
    values = matrix if is_finite.all() else matrix[is_finite]
    squares = np.einsum("ij,ij->j", values, values, dtype=np.float64)
    return Totals(len(values), len(matrix) - len(values), values.sum(0, np.float64), squares)


def _measured(parts: list[Totals]) -> Metadata:
    rows, not_finite, sums, squares = map(sum, zip(*parts, strict=True))
    mean, square = np.array([sums, squares]) / max(rows, 1)
    spread = np.sqrt(np.maximum(square - mean**2, 0))
    return {
        "width": len(mean),
        "not_finite": not_finite,
        "spread": float(spread.mean()),
        "size": float(np.sqrt(square).mean()),
    }
