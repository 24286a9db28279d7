"""All the steps of a run, for given settings."""

from ubp_platform.config import Config
from ubp_platform.encoders.registry import all_blocks
from ubp_platform.pipeline.block_steps import block_steps
from ubp_platform.pipeline.data_steps import data_steps, sql_step
from ubp_platform.pipeline.step import Step
from ubp_platform.warehouse.models import load_models


def all_steps(config: Config) -> dict[str, Step]:
    models = load_models(config)
    blocks = all_blocks(config, models)
    steps = [*map(sql_step, models.values()), *data_steps(config, models), *block_steps(blocks, models)]
    return {step.name: step for step in steps}
