"""Which blocks a run has, by name. It imports no network, so that the asset graph loads quickly."""

from collections.abc import Collection

from ubp_platform.config import Config
from ubp_platform.errors import UbpError

CORE_METHODS = {
    "contrastive": "A transformer and LSTM, trained so that a customer's past picks out their own future",
    "multitask": "A transformer fused with the customer's statistics, trained on eight tasks through PLE",
    "propensity": "A small network that predicts each top label from the customer's own history with it",
}
EXTRA_METHODS = {
    "pisa": "PISA, which predicts the next basket from memory activations of past ones",
    "buhs": "BUHS, two towers whose customer side reads a sample of the history that favours rare products",
    "jepa4rec": "JEPA4Rec, a transformer that reads products as sentences, and so knows new ones",
    "velf": "VELF, a Gaussian for each customer and product that falls back on its attributes",
}
ECR = "ECR, which reads the customer's latest conversations"


def methods(settings: Config) -> dict[str, str]:
    """Each trained block's settings section, with its description. Its assets are its model and NAME_embedding."""
    extra = EXTRA_METHODS | ({"ecr": ECR} if settings.source.conversations else {})
    return CORE_METHODS | {name: text for name, text in extra.items() if name in settings.stack.extra_blocks}


def model_name(method: str) -> str:
    """`ecr_model` is the recommender, which has seen every conversation. A block must not have."""
    return "ecr_block_model" if method == "ecr" else f"{method}_model"


def block_names(settings: Config, sql_models: Collection[str]) -> list[str]:
    extra, files = settings.stack.extra_blocks, list(settings.source.features)
    chats = settings.source.conversations
    if "ecr" in set(extra) - {*sql_models, *files} and not (chats and chats.client_id and chats.timestamp):
        raise UbpError("The block ecr needs [source.conversations], with a client_id and a timestamp.")
    if unknown := set(extra) - {*EXTRA_METHODS, "ecr", *sql_models, *files}:
        raise UbpError(
            f"stack.extra_blocks names {', '.join(sorted(unknown))}, but there is no such model in sql.folder, "
            f"and the extra encoders are {', '.join(EXTRA_METHODS)} and ecr."
        )
    names = ["aggregated_features", "behaviour_features", *(f"{method}_embedding" for method in methods(settings))]
    names += [*files, *(name for name in extra if name in sql_models)]
    if not set(settings.stack.without_blocks) < set(names):
        raise UbpError(f"stack.without_blocks must name some, but not all, of: {', '.join(names)}.")
    return names
