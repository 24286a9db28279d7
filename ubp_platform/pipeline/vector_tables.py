"""Steps whose table holds a vector for each requested client: they are written shard by shard, measured and checked."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from ubp_platform.features.dataset import aligned
from ubp_platform.pipeline.shards import with_model_for_each_shard
from ubp_platform.pipeline.step import Build, Check, Metadata, Step, Verdict
from ubp_platform.schema import KEYS
from ubp_platform.warehouse.tables import files_of, shard_file

Embed = Callable[[int, pl.DataFrame], pl.DataFrame]  # from a shard and its snapshots to their rows


def write_shards(build: Build, name: str, folder: Path, load: Callable[[Build], Embed]) -> None:
    def start(build: Build) -> Callable[[int], None]:
        embed = load(build)

        def write(shard: int) -> None:
            if len(snapshots := build.warehouse.read("snapshots", shard)):
                rows = snapshots.select(KEYS).hstack(embed(shard, snapshots))
                # Vectors hardly compress, and in small row groups they are read many times faster.
                rows.write_parquet(folder / shard_file(shard), compression="lz4", statistics=False, row_group_size=8192)

        return write

    with_model_for_each_shard(build, name, start)


def shard_rows(folder: Path, name: str, shard: int, snapshots: pl.DataFrame) -> pl.DataFrame:
    """A table's columns for a shard's snapshots, in their order."""
    return aligned(pl.scan_parquet(files_of(folder, shard), glob=False).collect(), snapshots, name)


def filled_shards(build: Build) -> dict[int, pl.DataFrame]:
    """The snapshots of each shard that has any."""
    return {shard: rows for shard in build.warehouse.shards if len(rows := build.warehouse.read("snapshots", shard))}


def checked(
    step: Step,
    vectors: Callable[[pl.DataFrame], np.ndarray],
    width: int | None,
    must_vary: bool,
    may_skip: bool = False,
) -> Step:
    """The step with its checks. With `may_skip`, a client who has no row counts as zeros."""

    def run(build: Build, folder: Path) -> Metadata:
        step.run(build, folder)
        shards = filled_shards(build).items()
        return _measured(vectors(shard_rows(folder, step.name, shard, snapshots)) for shard, snapshots in shards)

    def shape(build: Build) -> Verdict:
        found, clients = build.record(step.name)["metadata"], build.record("snapshots")["metadata"]["rows"]
        passed = (may_skip or found["rows"] == clients) and found["width"] == (width or found["width"])
        return Verdict(
            passed, f"{found['rows']:,} vectors of width {found['width']} for {clients:,} requested clients."
        )

    def values(build: Build) -> Verdict:
        found = build.record(step.name)["metadata"]
        if found["not_finite"]:
            return Verdict(False, f"{found['not_finite']:,} vectors hold NaN or infinity.")
        if must_vary and found["rows"] > 1 and found["spread"] <= 1e-3 * found["size"]:
            return Verdict(False, "The vectors have collapsed: every client has much the same one.")
        return Verdict(True, f"All values are finite, with a mean standard deviation of {found['spread']:.3f}.")

    checks = (
        Check("shape", "One vector for each requested client" + (f", {width} wide." if width else "."), shape),
        Check("values", "The values are finite" + (" and not collapsed." if must_vary else "."), values),
    )
    return replace(step, run=run, checks=checks)


def _measured(matrices: Iterable[np.ndarray]) -> Metadata:
    rows, not_finite, totals = 0, 0, []
    for matrix in matrices:
        is_finite = np.isfinite(matrix).all(1)
        values = (matrix if is_finite.all() else matrix[is_finite]).astype(np.float64)
        rows, not_finite = rows + len(values), not_finite + int((~is_finite).sum())
        totals.append([values.sum(0), np.einsum("ij,ij->j", values, values)])
    mean, square = np.sum(totals, 0) / max(rows, 1)
    spread = np.sqrt(np.maximum(square - mean**2, 0))
    return {
        "width": len(mean),
        "not_finite": not_finite,
        "spread": float(spread.mean()),
        "size": float(np.sqrt(square).mean()),
    }
