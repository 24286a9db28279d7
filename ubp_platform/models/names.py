"""Which blocks a run has, by name. It imports no network, so that the asset graph loads quickly."""

from collections.abc import Collection

from ubp_platform.config import Config
from ubp_platform.errors import UbpError

CORE_METHODS = {
    "contrastive": "A transformer and LSTM, trained so that a client's past picks out their own future",
    "multitask": "A transformer fused with the client's statistics, trained on eight tasks through PLE",
    "propensity": "A small network that predicts each top label from the client's own history with it",
}
EXTRA_METHODS = {
    "pisa": "PISA, which predicts the next basket from memory activations of past ones",
    "buhs": "BUHS, two towers whose client side reads a sample of the history that favours rare products",
    "jepa4rec": "JEPA4Rec, a transformer that reads products as sentences, and so knows new ones",
    "velf": "VELF, a Gaussian for each client and product that falls back on its attributes",
}


def methods(settings: Config) -> dict[str, str]:
    """Each trained block's settings section, with its description. It has the assets NAME_model and NAME_embedding."""
    return CORE_METHODS | {name: text for name, text in EXTRA_METHODS.items() if name in settings.stack.extra_blocks}


def block_names(settings: Config, sql_models: Collection[str]) -> list[str]:
    extra, files = settings.stack.extra_blocks, list(settings.source.features)
    if unknown := set(extra) - {*EXTRA_METHODS, *sql_models, *files}:
        raise UbpError(
            f"stack.extra_blocks names {', '.join(sorted(unknown))}, but there is no such model in sql.folder, "
            f"and the extra encoders are {', '.join(EXTRA_METHODS)}."
        )
    names = ["aggregated_features", "behaviour_features", *(f"{method}_embedding" for method in methods(settings))]
    names += [*files, *(name for name in extra if name in sql_models)]
    if not set(settings.stack.without_blocks) < set(names):
        raise UbpError(f"stack.without_blocks must name some, but not all, of: {', '.join(names)}.")
    return names
