"""The settings of running it: checks, schedules, versions, MLflow and the machine."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from ubp_platform.config.base import Place, Section, Share, Zone


class Checks(Section):
    metric_floors: bool = True
    max_scored_clients: PositiveInt = 30_000
    min_auroc: Share = 0.55
    max_drop_from_features: NonNegativeFloat = 0.01
    max_drop_from_baselines: NonNegativeFloat = 0.02
    max_drop_from_published: NonNegativeFloat = 0.01
    max_compatibility_loss: NonNegativeFloat = 0.02
    max_age_days: PositiveInt | None = None
    min_volume_share: Share = 0.5
    min_new_volume_share: Share = 0.2
    max_changed_share: Share = 0.05
    accept_changes: bool = False
    max_auroc_decay: NonNegativeFloat = 0.03


def _from_environment(header: str) -> str:
    if "${" not in header:
        raise ValueError('put the secret in an environment variable, and name it, as in "Bearer ${ALERT_TOKEN}"')
    return header


class Schedule(Section):
    refresh: str = "0 2 * * *"
    retrain: str = "0 4 * * 0"
    timezone: Zone = "UTC"
    failure_webhook: Annotated[str, Field(pattern=r"^https?://")] | None = None
    webhook_headers: dict[str, Annotated[str, AfterValidator(_from_environment)]] = {}


class Publish(Section):
    keep_versions: PositiveInt = 7
    keep_ledger_days: PositiveInt = 90
    keep_history_days: NonNegativeInt = 90
    align: bool = True


class Output(Section):
    """Where each published version is delivered: a database, an object store or a folder."""

    path: Place
    tables: Annotated[list[str], Field(min_length=1)] | None = None  # by default, all that there are
    prefix: Annotated[str, Field(pattern=r"^(\w+\.)?\w*$")] = "ubp_"  # `analytics.ubp_` names a schema too
    attempts: PositiveInt = 3
    retry_seconds: NonNegativeFloat = 10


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
