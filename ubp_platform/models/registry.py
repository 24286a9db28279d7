"""Which blocks a run has."""

from ubp_platform.config import Config
from ubp_platform.models.block import Block, Encoder
from ubp_platform.models.buhs.encoder import BuhsEncoder
from ubp_platform.models.contrastive.encoder import ContrastiveEncoder
from ubp_platform.models.ecr.encoder import EcrEncoder
from ubp_platform.models.jepa4rec.encoder import Jepa4RecEncoder
from ubp_platform.models.multitask.encoder import MultitaskEncoder
from ubp_platform.models.named import BehaviourFeatures, FileFeatures, SqlFeatures
from ubp_platform.models.names import block_names, methods
from ubp_platform.models.pisa.encoder import PisaEncoder
from ubp_platform.models.propensity.encoder import PropensityEncoder
from ubp_platform.models.velf.encoder import VelfEncoder
from ubp_platform.warehouse.models import SqlModel

ENCODERS: dict[str, type[Encoder]] = {
    encoder.section: encoder
    for encoder in (
        ContrastiveEncoder,
        MultitaskEncoder,
        PropensityEncoder,
        PisaEncoder,
        BuhsEncoder,
        Jepa4RecEncoder,
        VelfEncoder,
        EcrEncoder,
    )
}


def all_blocks(config: Config, models: dict[str, SqlModel]) -> dict[str, Block]:
    blocks: list[Block] = [SqlFeatures(models["aggregated_features"]), BehaviourFeatures()]
    blocks += [ENCODERS[method]() for method in methods(config)]
    blocks += [FileFeatures(name) for name in config.source.features]
    blocks += [SqlFeatures(models[name]) for name in config.stack.extra_blocks if name in models]
    named = {block.name: block for block in blocks}
    return {name: named[name] for name in block_names(config, models)}
