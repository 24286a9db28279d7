"""A Hugging Face encoder as JEPA4Rec's body. The model keeps all of it, so only training downloads."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ubp_platform.errors import UbpError


class PretrainedBody(nn.Module):
    def __init__(self, described: dict[str, Any]) -> None:
        super().__init__()
        library = _transformers()
        self.model = library.AutoModel.from_config(library.AutoConfig.for_model(**described["config"]))
        self.mask_token = described["mask_token"]

    @property
    def words(self) -> nn.Embedding:
        return self.model.get_input_embeddings()

    def forward(self, vectors: Tensor, places: Tensor, real: Tensor) -> Tensor:
        return self.model(inputs_embeds=vectors, position_ids=places, attention_mask=real).last_hidden_state


def download(name: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """What describes the encoder, and its weights."""
    library = _transformers()
    try:
        model, tokenizer = library.AutoModel.from_pretrained(name), library.AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise UbpError(f"Cannot load jepa4rec.model '{name}': {error}") from error
    if tokenizer.mask_token_id is None:
        raise UbpError(f"jepa4rec.model must be an encoder with a mask token, such as a BERT, and '{name}' has none.")
    described = {"config": model.config.to_diff_dict(), "mask_token": tokenizer.mask_token_id}
    return described | {"tokenizer": tokenizer.backend_tokenizer.to_str()}, model.state_dict()


def tokenizer_of(described: dict[str, Any]) -> Callable[[str], list[int]]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(described["tokenizer"])
    tokenizer.no_padding()
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids


def _transformers() -> Any:
    try:
        import transformers
    except ImportError as error:
        raise UbpError('jepa4rec.model needs the text extra: pip install ".[text]"') from error
    return transformers
