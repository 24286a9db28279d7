"""Every asset but `final_embedding` and `delivery`, which follow them."""

from ubp_platform.config import Config
from ubp_platform.defs import (
    answers,
    attributes,
    audiences,
    campaigns,
    conversations,
    evaluation,
    features,
    models,
    monitoring,
    sources,
    vectors,
    warehouse,
)
from ubp_platform.defs.asset import Assets, with_sound_lineage
from ubp_platform.errors import UbpError
from ubp_platform.warehouse.models import SqlModel

DELIVERY = "delivery"


def all_assets(settings: Config, sql: dict[str, SqlModel]) -> Assets:
    listed = [
        *sources.assets(settings, sql),
        *features.assets(settings, sql, warehouse.assets(settings, sql)),
        *attributes.assets(settings),
        *models.assets(settings, sql),
        *evaluation.assets(settings, sql),
        *vectors.assets(settings, sql),
        *answers.assets(settings),
        *audiences.assets(settings),
        *campaigns.assets(settings),
        *monitoring.assets(settings),
        *conversations.assets(settings),
    ]
    if settings.outputs and any(each.name == DELIVERY for each in listed):
        raise UbpError(f"{DELIVERY} is the name of the asset that fills [outputs]. Give your model another.")
    return with_sound_lineage(listed)


def for_refresh(assets: Assets) -> Assets:
    return {name: each for name, each in assets.items() if not each.is_training} | {"model": evaluation.published_model}
