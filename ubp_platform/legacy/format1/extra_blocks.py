"""Where format 1's extra blocks differ from today's. They have one set of weights, and rank by a dot product."""

from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from ubp_platform.embedding.block import Encoder
from ubp_platform.errors import UbpError
from ubp_platform.features.dataset import Dataset
from ubp_platform.features.purchases import Bought
from ubp_platform.methods.buhs.encoder import BuhsEncoder
from ubp_platform.methods.buhs.network import BuhsNetwork, Products
from ubp_platform.methods.jepa4rec.encoder import Jepa4RecEncoder
from ubp_platform.methods.jepa4rec.network import SentenceEncoder
from ubp_platform.methods.jepa4rec.sentences import Sentences
from ubp_platform.methods.pisa import memory
from ubp_platform.methods.pisa.encoder import PisaEncoder
from ubp_platform.methods.pisa.network import UNKNOWN, PisaNetwork
from ubp_platform.methods.ranker import Ranker
from ubp_platform.methods.velf.encoder import VelfEncoder


class _Plain(Ranker):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        Encoder.load(self, folder)

    def scorer(self, data: Dataset, cutoff: date, repeats: bool) -> Callable[[pl.DataFrame, np.ndarray], np.ndarray]:
        products = self.product_vectors(data)
        return lambda _, vectors: vectors @ products.T


class _Pisa(_Plain, PisaEncoder):
    def build(self) -> PisaNetwork:
        network = super().build()
        network.has_long_term = True
        return network

    def product_vectors(self, data: Dataset) -> np.ndarray:
        ids = self._ids(data)
        return self.network.products.weight.numpy(force=True)[np.where(ids == UNKNOWN, 0, ids)]

    def _sessions(self, bought: Bought, ids: np.ndarray, count: int) -> memory.Sessions:
        return memory.sessions(ids[bought.items], bought.seconds, count, self.settings.max_session_products)


class _PlainTowers(BuhsNetwork):
    def forward(self, features: Tensor, sample: Products, has_history: Tensor) -> Tensor:
        client = self.features(self.standardise(features))
        pooled = self.pooled(client, self.embedding(*sample)) * has_history[:, None]
        return self.client_tower(torch.cat([client, pooled], 1))

    def product_vectors(self, products: Products) -> Tensor:
        return self.product_tower(self.embedding(*products))


class _Buhs(_Plain, BuhsEncoder):
    def build(self) -> BuhsNetwork:
        return _PlainTowers(**self.spec["shape"])


class _PretrainedBody(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        try:
            from transformers import AutoConfig, AutoModel
        except ImportError as error:
            raise UbpError('jepa4rec.model needs the text extra: pip install ".[text]"') from error
        self.model = AutoModel.from_config(AutoConfig.for_model(**config))

    @property
    def words(self) -> nn.Embedding:
        return self.model.get_input_embeddings()

    def forward(self, vectors: Tensor, places: Tensor, real: Tensor, only_first: bool) -> Tensor:
        return self.model(inputs_embeds=vectors, position_ids=places, attention_mask=real).last_hidden_state


class _Jepa4Rec(_Plain, Jepa4RecEncoder):
    """A pretrained encoder took the small one's place."""

    def build(self) -> SentenceEncoder:
        body: Any = self.spec["pretrained"] and _PretrainedBody(self.spec["pretrained"]["config"])
        return SentenceEncoder(body, self.settings.products) if body else super().build()

    def sentences(self, items: pl.DataFrame) -> Sentences:
        if not self.spec["pretrained"]:
            return super().sentences(items)
        from tokenizers import Tokenizer

        tokenizer, limit = Tokenizer.from_str(self.spec["pretrained"]["tokenizer"]), self.settings.max_product_tokens
        tokenizer.no_padding()
        return Sentences(items, limit, tokenize=lambda text: tokenizer.encode(text, add_special_tokens=False).ids)


class _Velf(_Plain, VelfEncoder):
    pass


EXTRA_BLOCKS: dict[str, Callable[[Path], Ranker]] = {kind.name: kind for kind in (_Pisa, _Buhs, _Jepa4Rec, _Velf)}
