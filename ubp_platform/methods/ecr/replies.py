"""The reply to a customer. It is made of the catalogue and the graph alone: nothing that was said reaches it."""

import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from ubp_platform.errors import UbpError, UbpWarning

FACTS, MAX_NAMES, MAX_NEW_TOKENS = 2, 2, 60
OPENINGS = {
    "negative": "I am sorry to hear that.",
    "grateful": "You are welcome!",
    "like": "I am glad to hear it!",
    "happy": "I am glad to hear it!",
    "nostalgia": "Those are good memories.",
}
# All that a generated description may say beyond its facts.
FREE_WORDS = """a an and as at be by for from has have i in is it its of on one that the this to was which who with you
    your it's also will would might may think hope recommend enjoy like love great good lovely wonderful choice
    type kind product"""


def facts_of(rows: pl.DataFrame) -> list[tuple[str, str]]:
    """Of a product's rows of `product_facts`: its fullest relations, each with some of their entities."""
    relations = rows.filter("is_head").group_by("relation").agg(pl.col("entity").sort())
    fullest = relations.sort(pl.col("entity").list.len(), "relation", descending=[True, False]).head(FACTS)
    return [
        (_readable(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", relation)).lower(), ", ".join(map(_readable, names[:MAX_NAMES])))
        for relation, names in fullest.rows()
    ]


def listed(facts: list[tuple[str, str]]) -> str:
    return " ".join(f"{relation.capitalize()}: {names.rstrip('.')}." for relation, names in facts)


def reply(name: str, facts: list[tuple[str, str]], emotions: list[str], writer: "Writer | None") -> str:
    opening = OPENINGS.get(emotions[0], "") if emotions else ""
    description = (writer and writer.describe(name, facts)) or listed(facts)
    return " ".join(filter(None, [opening, f"You might like {name}.", description]))


@dataclass(frozen=True)
class Writer:
    """An instruction-tuned Hugging Face model, by its name or folder."""

    source: str

    def describe(self, name: str, facts: list[tuple[str, str]]) -> str | None:
        """None if it uses a word that is not in the facts: small models readily make things up."""
        if not facts:
            return None
        known = f"Name: {name}. {listed(facts)}"
        text = self._generate(f"Write one friendly sentence that uses only these facts. {known}")
        used = _words(text)
        if used & _words(listed(facts)) and used <= _words(f"{known} {FREE_WORDS}"):
            return text
        warnings.warn(
            "The reply model went beyond the facts, so the reply is the template's.", UbpWarning, stacklevel=4
        )
        return None

    def _generate(self, prompt: str) -> str:
        tokenizer, model = self._loaded
        if tokenizer.chat_template:
            prompt = tokenizer.apply_chat_template(
                [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
            )
        inputs = tokenizer(prompt, return_tensors="pt", return_token_type_ids=False)
        tokens = model.generate(**inputs, max_new_tokens=MAX_NEW_TOKENS, do_sample=False)[0]
        start = 1 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        return " ".join(tokenizer.decode(tokens[start:], skip_special_tokens=True).split()).strip('"')

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        try:
            import transformers
        except ImportError as error:
            raise UbpError('A reply model needs the text extra: pip install ".[text]"') from error
        try:
            has_encoder = transformers.AutoConfig.from_pretrained(self.source).is_encoder_decoder
            kind = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
            return transformers.AutoTokenizer.from_pretrained(self.source), kind.from_pretrained(self.source).float()
        except (OSError, ValueError) as error:
            raise UbpError(f"Cannot load the reply model '{self.source}': {error}") from error


def _readable(node: str) -> str:
    """A graph's names are often addresses, as in `http://dbpedia.org/resource/Tom_Hanks`."""
    return re.sub(r"^<?https?://.*[/#]|>$", "", node).replace("_", " ") if "://" in node else node.replace("_", " ")


def _words(text: str) -> set[str]:
    """With no endings, so that `directed` counts as `director`."""
    return {re.sub(r"(?<=\w{3})(r?ing|ed|[eo]r|s)$", "", word) for word in re.findall(r"\w+", text.casefold())}
