"""The settings of training: its dates, the features, each network and the stack."""

from datetime import date
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from ubp_platform.config.base import Section, TableName

Growing = Annotated[int, Field(ge=0)]  # 0 leaves it to the rule in growth.py


class Time(Section):
    as_of: date | None = None
    horizon_days: PositiveInt = 14
    cutoff_every_days: PositiveInt = 7
    encoder_cutoffs: PositiveInt = 28
    stack_cutoffs: PositiveInt = 8


class Features(Section):
    max_vocabulary: PositiveInt = 50_000
    svd_width: PositiveInt = 64
    text_width: PositiveInt = 32
    text_model: str | None = None
    max_examples: Growing = 0


class TimeLimit(Section):
    minutes: PositiveFloat = 30


class Training(Section):
    epochs: PositiveInt
    max_steps: PositiveInt
    batch_size: PositiveInt
    learning_rate: PositiveFloat


class SequenceModel(Training):
    max_steps: Growing = 0
    width: Annotated[Growing, Field(multiple_of=8)] = 0
    layers: PositiveInt = 2
    heads: Literal[1, 2, 4, 8] = 2
    feed_forward: Growing = 0
    max_tokens: Growing = 0
    max_events_per_token: PositiveInt = 16
    pool_baskets: bool = True
    max_learned_ids: Growing = 0
    time_bins: PositiveInt = 16


class Contrastive(SequenceModel):
    epochs: PositiveInt = 3
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 2e-2
    temperature: PositiveFloat = 0.1
    pooling: Literal["lstm", "mean"] = "lstm"
    clients: Literal["weighted", "relevant", "unweighted"] = "weighted"


class Multitask(SequenceModel):
    epochs: PositiveInt = 3
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 2e-3
    fused_width: PositiveInt = 256
    experts: PositiveInt = 2
    expert_width: PositiveInt = 64


class PropensitySettings(Training):
    epochs: PositiveInt = 10
    max_steps: Growing = 0
    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 1e-2


class Ranking(Training):
    popularity: bool = True


class Pisa(Ranking):
    epochs: PositiveInt = 3
    max_steps: PositiveInt = 300
    batch_size: PositiveInt = 48
    learning_rate: PositiveFloat = 3e-3
    width: Annotated[int, Field(gt=0, multiple_of=8)] = 128
    sessions: PositiveInt = 10
    max_session_products: PositiveInt = 16
    max_learned_ids: PositiveInt = 10_000
    negatives: Literal["uniform", "popular"] = "popular"
    activations: bool = True
    components: list[Literal["base_level", "spreading", "matching"]] = ["base_level", "spreading", "matching"]


class Buhs(Ranking):
    epochs: PositiveInt = 50
    max_steps: PositiveInt = 800
    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 5e-3
    width: PositiveInt = 64
    max_learned_ids: PositiveInt = 10_000
    sampling: Literal["biased", "uniform"] = "biased"
    temperature: PositiveFloat | None = None
    sample_size: PositiveInt = 15
    pooling: Literal["mean", "attention", "gru"] = "mean"


class Jepa4Rec(Ranking):
    epochs: PositiveInt = 10
    max_steps: PositiveInt = 600
    batch_size: PositiveInt = 64
    learning_rate: PositiveFloat = 5e-3
    model: str | None = None
    width: Annotated[int, Field(gt=0, multiple_of=8)] = 64
    layers: PositiveInt = 1
    products: PositiveInt = 12
    max_product_tokens: PositiveInt = 22
    pretraining_steps: Annotated[int, Field(ge=0)] = 150
    mapping_loss: bool = True
    fine_tune: bool = True

    @model_validator(mode="after")
    def _is_trained(self) -> Self:
        if not (self.pretraining_steps or self.fine_tune):
            raise ValueError("it needs pretraining_steps, fine_tune or both")
        return self


class Velf(Ranking):
    epochs: PositiveInt = 20
    max_steps: PositiveInt = 600
    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 1e-2
    width: PositiveInt = 16
    max_learned_ids: PositiveInt = 20_000
    prior: Literal["learned", "fixed", "unregularised", "none"] = "learned"
    alpha: NonNegativeFloat = 1e-2
    trust_after: NonNegativeFloat = 3
    attributes: list[str] = []


class Ecr(Training):
    epochs: PositiveInt = 30
    max_steps: PositiveInt = 40
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 2e-2
    width: Annotated[int, Field(gt=0, multiple_of=8)] = 64
    pretraining_steps: Annotated[int, Field(ge=0)] = 250
    max_products: PositiveInt = 10_000
    text_model: str | None = None
    emotion_model: str | None = None
    without: list[Literal["local", "global", "emotions", "feedback", "graph", "co_mention"]] = []


class StackSettings(Training):
    epochs: PositiveInt = 6
    max_steps: Growing = 0
    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 1e-3
    merged_only: bool = False
    head_width: PositiveInt = 128
    head_layers: Annotated[int, Field(ge=0)] = 1
    extra_blocks: list[TableName] = []
    without_blocks: list[TableName] = []
