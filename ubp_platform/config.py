"""Every setting, with its default and its bounds."""

import codecs
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    model_validator,
)


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return (info.context or {}).get("folder", Path.cwd()) / path.expanduser()


def _known_zone(name: str) -> str:
    if name != "UTC" and name not in available_timezones():
        raise ValueError(f"'{name}' is not a time zone; use a name such as Europe/London")
    return name


def _known_encoding(name: str) -> str:
    try:
        codecs.lookup(name)
    except LookupError:
        raise ValueError(f"'{name}' is not an encoding; use a name such as cp1252 or utf-16") from None
    return name


UserPath = Annotated[Path, AfterValidator(_beside_config)]
Zone = Annotated[str, AfterValidator(_known_zone)]
Share = Annotated[float, Field(ge=0, le=1)]
TableName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True)


class Table(Section):
    """Where a table is, and how its files are written. What is left unset is read off each file."""

    path: UserPath
    table: str | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["day_first", "month_first"] | None = None

    def columns(self) -> dict[str, str]:
        """The user's column for each of ours."""
        named = self.model_dump(exclude={*Table.model_fields, "event_type"}, exclude_none=True)
        return {role: column for role, column in named.items() if isinstance(column, str)}


class EventTable(Table):
    client_id: str
    timestamp: str
    time_of_day: str | None = None
    event: str | None = None
    event_type: str = "purchase"
    product_id: str | None = None
    category: str | None = None
    name: str | None = None
    price: str | None = None
    amount: str | None = None
    quantity: str | None = None
    url: str | None = None
    query: str | None = None


class ProductTable(Table):
    product_id: str
    category: str | None = None
    name: str | None = None
    price: str | None = None


class ClientTable(Table):
    client_id: str


class FeatureTable(ClientTable):
    timestamp: str | None = None


class Source(Section):
    demo: Literal["complete_journey"] | None = None
    challenge: UserPath | None = None
    read_targets: bool = False
    events: list[EventTable] = []
    products: ProductTable | None = None
    clients: ClientTable | None = None
    embed: ClientTable | None = None
    features: dict[TableName, FeatureTable] = {}
    event_names: dict[str, str] = {}
    timezone: Zone = "UTC"
    duplicates: Literal["keep", "drop"] = "keep"
    max_malformed_share: Share = 0.01

    @model_validator(mode="after")
    def _one_log(self) -> Self:
        if sum(map(bool, (self.demo, self.challenge, self.events))) > 1:
            raise ValueError("give only one of demo, challenge and [[source.events]]")
        return self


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
    max_examples: PositiveInt = 120_000


class Training(Section):
    epochs: PositiveInt
    max_steps: PositiveInt
    batch_size: PositiveInt
    learning_rate: PositiveFloat


class SequenceModel(Training):
    width: Annotated[int, Field(gt=0, multiple_of=8)] = 64
    layers: PositiveInt = 2
    heads: Literal[1, 2, 4, 8] = 2
    feed_forward: PositiveInt = 128
    max_tokens: PositiveInt = 32
    max_events_per_token: PositiveInt = 24
    pool_baskets: bool = True
    max_learned_ids: PositiveInt = 4_000
    time_bins: PositiveInt = 16


class Contrastive(SequenceModel):
    epochs: PositiveInt = 3
    max_steps: PositiveInt = 300
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 1e-2
    temperature: PositiveFloat = 0.1
    pooling: Literal["lstm", "mean"] = "lstm"
    clients: Literal["weighted", "relevant", "unweighted"] = "weighted"


class Multitask(SequenceModel):
    epochs: PositiveInt = 3
    max_steps: PositiveInt = 200
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 2e-3
    max_tokens: PositiveInt = 16
    fused_width: PositiveInt = 256
    experts: PositiveInt = 2
    expert_width: PositiveInt = 64


class Propensity(Training):
    epochs: PositiveInt = 10
    max_steps: PositiveInt = 500
    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 1e-2


class Pisa(Training):
    epochs: PositiveInt = 3
    max_steps: PositiveInt = 48
    batch_size: PositiveInt = 48
    learning_rate: PositiveFloat = 1e-3
    width: Annotated[int, Field(gt=0, multiple_of=8)] = 256
    sessions: PositiveInt = 10
    max_session_products: PositiveInt = 16
    max_learned_ids: PositiveInt = 10_000
    negatives: Literal["uniform", "popular"] = "popular"
    components: list[Literal["base_level", "spreading", "matching"]] = ["base_level", "spreading", "matching"]


class Buhs(Training):
    epochs: PositiveInt = 20
    max_steps: PositiveInt = 600
    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 3e-3
    width: PositiveInt = 64
    max_learned_ids: PositiveInt = 10_000
    sampling: Literal["biased", "uniform"] = "biased"
    temperature: PositiveFloat = 0.3
    sample_size: PositiveInt = 15
    pooling: Literal["mean", "attention", "gru"] = "mean"


class Jepa4Rec(Training):
    epochs: PositiveInt = 10
    max_steps: PositiveInt = 200
    batch_size: PositiveInt = 64
    learning_rate: PositiveFloat = 7e-4
    model: str | None = None
    width: Annotated[int, Field(gt=0, multiple_of=8)] = 64
    layers: PositiveInt = 1
    products: PositiveInt = 12
    max_product_tokens: PositiveInt = 22
    pretraining_steps: Annotated[int, Field(ge=0)] = 300
    mapping_loss: bool = True
    fine_tune: bool = True

    @model_validator(mode="after")
    def _is_trained(self) -> Self:
        if not (self.pretraining_steps or self.fine_tune):
            raise ValueError("it needs pretraining_steps, fine_tune or both")
        return self


class Velf(Training):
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


class Stack(Training):
    epochs: PositiveInt = 6
    max_steps: PositiveInt = 160
    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 2e-3
    merged_only: bool = False
    head_width: PositiveInt = 128
    head_layers: Annotated[int, Field(ge=0)] = 1
    extra_blocks: list[TableName] = []
    without_blocks: list[TableName] = []


class Checks(Section):
    metric_floors: bool = True
    max_scored_clients: PositiveInt = 30_000
    min_auroc: Share = 0.55
    max_drop_from_features: NonNegativeFloat = 0.01
    max_drop_from_published: NonNegativeFloat = 0.01
    max_compatibility_loss: NonNegativeFloat = 0.02
    max_age_days: PositiveInt | None = None
    min_volume_share: Share = 0.5
    min_new_volume_share: Share = 0.2


class Schedule(Section):
    refresh: str = "0 2 * * *"
    retrain: str = "0 4 * * 0"
    timezone: Zone = "UTC"
    failure_webhook: Annotated[str, Field(pattern=r"^https?://")] | None = None


class Publish(Section):
    keep_versions: PositiveInt = 7
    align: bool = True


class Tracking(Section):
    uri: str | None = None
    ui_url: str = "http://127.0.0.1:5000"
    experiment: str = "ubp"


class Compute(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    memory_gb: PositiveFloat = 2
    shards: Annotated[int, Field(gt=0, le=10_000)] | None = None
    engine: Literal["local", "ray"] = "local"
    ray_address: str | None = None
    ray_workers: PositiveInt = 2
    checkpoint_seconds: NonNegativeFloat = 120
    lock_wait_seconds: NonNegativeFloat = 0

    @model_validator(mode="after")
    def _ray_has_an_address(self) -> Self:
        if self.engine == "ray" and self.ray_address in (None, "", "local"):
            raise ValueError('engine = "ray" needs the ray_address of a running cluster')
        return self


class Sql(Section):
    folder: UserPath | None = None


class OwnTask(Section):
    """Either a file of labels, or what to count in the events."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    horizon_days: PositiveInt | None = None
    labels: (
        Annotated[Table, BeforeValidator(lambda value: {"path": value} if isinstance(value, str) else value)] | None
    ) = None
    kind: Literal["binary", "multiclass", "numeric"] | None = None
    who: Literal["buyers", "all"] = "buyers"
    active_within_days: PositiveInt | None = None
    event: str = "purchase"
    products: list[str] = []
    categories: list[str] = []
    measure: Literal["any", "count", "amount"] = "any"

    @model_validator(mode="after")
    def _one_definition(self) -> Self:
        declared = set(self.model_dump(exclude={"horizon_days", "labels", "kind"}, exclude_defaults=True))
        if self.labels and declared:
            raise ValueError(f"a task with a labels file takes no {', '.join(sorted(declared))}")
        return self


class Config(Section):
    preset: Literal["cpu", "paper"] = "cpu"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    refit: bool = False
    source: Source = Source()
    time: Time = Time()
    features: Features = Features()
    contrastive: Contrastive = Contrastive()
    multitask: Multitask = Multitask()
    propensity: Propensity = Propensity()
    pisa: Pisa = Pisa()
    buhs: Buhs = Buhs()
    jepa4rec: Jepa4Rec = Jepa4Rec()
    velf: Velf = Velf()
    stack: Stack = Stack()
    checks: Checks = Checks()
    schedule: Schedule = Schedule()
    publish: Publish = Publish()
    tracking: Tracking = Tracking()
    compute: Compute = Compute()
    sql: Sql = Sql()
    tasks: dict[str, OwnTask] = {}

    def paths(self) -> list[Path]:
        """Where the user's tables are: files, folders and globs."""
        source = self.source
        tables = [*source.events, source.products, source.clients, source.embed, *source.features.values()]
        return [table.path for table in (*tables, *(task.labels for task in self.tasks.values())) if table]

    def changed(self, **sections: Any) -> "Config":
        """A copy with some settings replaced, as in `changed(time={"horizon_days": 7})`."""
        return Config.model_validate(merge(self.model_dump(), sections))


def merge(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    merged = dict(below)
    for key, value in above.items():
        nested = isinstance(value, dict) and isinstance(below.get(key), dict)
        merged[key] = merge(below[key], value) if nested else value
    return merged
