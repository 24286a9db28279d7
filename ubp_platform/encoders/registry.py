"""Which blocks a run has."""

from ubp_platform.config import Config
from ubp_platform.encoders.base import Block, Encoder
from ubp_platform.encoders.buhs import BuhsEncoder
from ubp_platform.encoders.contrastive import ContrastiveEncoder
from ubp_platform.encoders.jepa4rec import Jepa4RecEncoder
from ubp_platform.encoders.multitask import MultitaskEncoder
from ubp_platform.encoders.named import BehaviourFeatures, FileFeatures, SqlFeatures
from ubp_platform.encoders.pisa import PisaEncoder
from ubp_platform.encoders.propensity import PropensityEncoder
from ubp_platform.encoders.velf import VelfEncoder
from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.warehouse.models import SqlModel

ENCODERS = (ContrastiveEncoder, MultitaskEncoder, PropensityEncoder)
EXTRA_ENCODERS = {encoder.section: encoder for encoder in (PisaEncoder, BuhsEncoder, Jepa4RecEncoder, VelfEncoder)}


def all_blocks(config: Config, models: dict[str, SqlModel]) -> dict[str, Block]:
    if unknown := set(config.stack.extra_blocks) - set(EXTRA_ENCODERS) - set(models) - set(config.source.features):
        raise UbpError(
            f"stack.extra_blocks names {', '.join(sorted(unknown))}, but there is no such model in sql.folder, "
            f"and the extra encoders are {', '.join(EXTRA_ENCODERS)}."
        )
    blocks: list[Block] = [SqlFeatures(models["aggregated_features"]), BehaviourFeatures()]
    blocks += [encoder() for encoder in ENCODERS]
    blocks += [encoder() for name, encoder in EXTRA_ENCODERS.items() if name in config.stack.extra_blocks]
    blocks += [FileFeatures(name) for name in config.source.features]
    blocks += [SqlFeatures(models[name]) for name in config.stack.extra_blocks if name in models]
    return {block.name: block for block in blocks}


def stacked_names(config: Config, blocks: dict[str, Block]) -> list[str]:
    left_out = set(config.stack.without_blocks)
    if not left_out < set(blocks):
        raise UbpError(f"stack.without_blocks must name some, but not all, of: {', '.join(blocks)}.")
    return [name for name in blocks if name not in left_out]


def trained_blocks(data: Dataset) -> dict[str, Block]:
    blocks = all_blocks(data.config, data.warehouse.models)
    for block in blocks.values():
        if isinstance(block, Encoder):
            block.load(data.warehouse.locate(block.model_name))
    return blocks
