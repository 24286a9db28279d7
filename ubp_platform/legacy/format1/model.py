"""Opening a model of format 1 as a `Model`."""

from dataclasses import replace
from pathlib import Path

from ubp_platform.embedding.alignment import Alignment
from ubp_platform.features.text import SentenceModel
from ubp_platform.features.vocabulary import Vocabulary
from ubp_platform.files import read_json
from ubp_platform.legacy.format1.blocks import ContrastiveBlock, Format1Stack, MultitaskBlock, PropensityBlock
from ubp_platform.legacy.format1.extra_blocks import EXTRA_BLOCKS
from ubp_platform.legacy.format1.predictor import PropensityPredictor
from ubp_platform.model import Description, Model, new_block


def load_format1(folder: Path) -> Model:
    described, vocabulary = Description.load(folder), Vocabulary.load(folder / "vocabulary")
    if name := read_json(folder / "vocabulary/vocabularies.json").get("text_model"):  # it kept only the name
        text = replace(vocabulary.item_vectors.text, model=SentenceModel(name))
        vocabulary = replace(vocabulary, item_vectors=replace(vocabulary.item_vectors, text=text))
    propensity = PropensityBlock(folder / "propensity_model")
    frozen = [ContrastiveBlock(folder / "contrastive_model"), MultitaskBlock(folder / "multitask_model"), propensity]
    blocks = {name: new_block(name, vocabulary.sql) for name in described.blocks} | {each.name: each for each in frozen}
    for name in EXTRA_BLOCKS.keys() & blocks.keys():
        blocks[name] = EXTRA_BLOCKS[name](folder / name.replace("_embedding", "_model"))
    stack, predictor = Format1Stack(blocks, folder / "stack_model"), PropensityPredictor(propensity)
    alignment = Alignment.load(folder / "alignment")
    return Model(described.settings, described.fitted_until, vocabulary, blocks, stack, predictor, alignment)
