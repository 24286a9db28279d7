"""Which blocks a run has."""

from ubp_platform.config import Config
from ubp_platform.errors import UbpError
from ubp_platform.models.block import Block
from ubp_platform.models.buhs.encoder import BuhsEncoder
from ubp_platform.models.contrastive.encoder import ContrastiveEncoder
from ubp_platform.models.jepa4rec.encoder import Jepa4RecEncoder
from ubp_platform.models.multitask.encoder import MultitaskEncoder
from ubp_platform.models.named import BehaviourFeatures, FileFeatures, SqlFeatures
from ubp_platform.models.pisa.encoder import PisaEncoder
from ubp_platform.models.propensity.encoder import PropensityEncoder
from ubp_platform.models.velf.encoder import VelfEncoder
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
    named = {block.name: block for block in blocks}
    if not set(config.stack.without_blocks) < set(named):
        raise UbpError(f"stack.without_blocks must name some, but not all, of: {', '.join(named)}.")
    return named
