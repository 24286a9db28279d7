"""The steps between the warehouse and the publish."""

from ubp_platform.config import Config
from ubp_platform.encoders.registry import all_blocks, stacked_names
from ubp_platform.pipeline.block_steps import block_steps
from ubp_platform.pipeline.evaluation_steps import evaluation_steps
from ubp_platform.pipeline.prediction_steps import prediction_steps
from ubp_platform.pipeline.stack_steps import stack_steps
from ubp_platform.pipeline.step import Step
from ubp_platform.pipeline.succession import alignment_step
from ubp_platform.pipeline.training_steps import training_steps
from ubp_platform.warehouse.models import SqlModel


def model_steps(config: Config, models: dict[str, SqlModel]) -> list[Step]:
    blocks = all_blocks(config, models)
    stacked_names(config, blocks)  # a wrong name should not wait until the encoders are trained
    return [
        *training_steps(),
        *block_steps(blocks),
        *stack_steps(blocks),
        *evaluation_steps(blocks),
        alignment_step(blocks),
        *prediction_steps(),
    ]
