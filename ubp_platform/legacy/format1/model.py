"""Opening a model of format 1 as a `Model`."""

from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from safetensors.numpy import load_file

from ubp_platform.config import Config
from ubp_platform.embedding.alignment import Alignment
from ubp_platform.embedding.block import Block
from ubp_platform.features.items import ItemVectors
from ubp_platform.features.vocabulary import Vocabulary
from ubp_platform.files import read_json
from ubp_platform.legacy.format1.blocks import ContrastiveBlock, MultitaskBlock, PropensityBlock, Stack
from ubp_platform.legacy.format1.extra_blocks import EXTRA_BLOCKS
from ubp_platform.legacy.format1.predictor import PropensityPredictor
from ubp_platform.model import Model, all_blocks
from ubp_platform.warehouse.models import load_models
from ubp_platform.warehouse.tables import TABLE_FILE


def load_format1(folder: Path, settings: Config) -> Model:
    """The folder holds neither the `settings`, which are in its version's manifest, nor the user's SQL."""
    sql = load_models(settings)
    propensity = PropensityBlock(folder / "propensity_model")
    frozen = [ContrastiveBlock(folder / "contrastive_model"), MultitaskBlock(folder / "multitask_model"), propensity]
    blocks: dict[str, Block] = all_blocks(settings, sql) | {block.name: block for block in frozen}
    for name in EXTRA_BLOCKS.keys() & blocks.keys():
        blocks[name] = extra = EXTRA_BLOCKS[name]()
        extra.load(folder / extra.model_name)

    def table(name: str) -> pl.DataFrame:
        return pl.read_parquet((folder / name / TABLE_FILE).read_bytes())

    fitted = {name: table(name) for name, model in sql.items() if model.fitted and (folder / name).exists()}
    own = {name: model for name, model in sql.items() if model.is_own}
    matrix = load_file(folder / "alignment/alignment.safetensors")["matrix"]
    return Model(
        settings=settings,
        fitted_until=date.fromisoformat(read_json(folder / "stack_model/spec.json")["fitted_until"]),
        vocabulary=Vocabulary(fitted, own, table("candidates"), ItemVectors.load(folder / "item_vectors")),
        blocks=blocks,
        stack=Stack(blocks, folder / "stack_model"),
        predictor=PropensityPredictor(propensity),
        alignment=Alignment(matrix, np.zeros(len(matrix), np.float32)),
    )
