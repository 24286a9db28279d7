"""Conversations for the simulated shop, with planted structure.

Some days before a visit, a customer may ask about the category that they will then look at. The agent suggests two
products, and the customer likes those of that category. A customer who is about to leave is apt to complain.
"""

import numpy as np
import polars as pl

CHAT_SHARE, ON_TOPIC_SHARE, LAST_DAYS = 0.3, 0.7, 14
ASKING = ["Hello, I am looking for something like {}.", "I love {}! What else do you have?", "Is {} any good?"]
SUGGESTING = ["Have you seen {}?", "You might like {}.", "How about {}?"]
LIKING = ["That looks great.", "I love it!", "Yes, I like that one."]
DISLIKING = ["No, I don't like that.", "That looks awful.", "I hate that kind."]
THANKING = ["Thanks for your help!", "Thank you, bye."]
COMPLAINING = ["This shop is terrible.", "I am so disappointed with the service."]
SETTINGS = """[source]
challenge = "."

[source.conversations]
path = "conversations.parquet"
conversation_id = "conversation_id"
client_id = "client_id"
timestamp = "timestamp"
speaker = "speaker"
text = "text"

[source.feedback]
path = "feedback.parquet"
conversation_id = "conversation_id"
product_id = "sku"
feedback = "feedback"

[stack]
extra_blocks = ["ecr"]
"""


def chats(
    rng: np.random.Generator, visits: pl.DataFrame, categories: int, per_category: int, start: np.datetime64
) -> dict[str, pl.DataFrame]:
    """`visits` have `client_id`, `day`, `interest` and the `days_left` until the customer leaves."""
    rows = visits.with_columns(day=pl.col("day") - rng.uniform(0, 10, len(visits)))
    rows = rows.filter(pl.col("day") > 0, rng.random(len(rows)) < CHAT_SHARE)
    count, interest = len(rows), rows["interest"].to_numpy()[:, None]
    is_on_topic = (rng.random((count, 3)) < ON_TOPIC_SHARE) | (np.arange(3) == 0)
    category = np.where(is_on_topic, interest, rng.integers(0, categories, (count, 3)))
    sku, is_liked = category * per_category + rng.integers(0, per_category, (count, 3)), category == interest
    is_upset = rng.random(count) < np.where(rows["days_left"] < LAST_DAYS, 0.7, 0.05)

    def about(sentences: list[str], product: int) -> list[str]:
        return [
            text.format(f"@{each}") for text, each in zip(rng.choice(sentences, count), sku[:, product], strict=True)
        ]

    def either(is_first: np.ndarray, first: list[str], second: list[str]) -> list[str]:
        return list(np.where(is_first, rng.choice(first, count), rng.choice(second, count)))

    said = [("customer", about(ASKING, 0))]
    for product in (1, 2):
        said += [("agent", about(SUGGESTING, product)), ("customer", either(is_liked[:, product], LIKING, DISLIKING))]
    said.append(("customer", either(is_upset, COMPLAINING, THANKING)))
    begun = start + (rows["day"].to_numpy() * 86_400).astype("timedelta64[s]")
    rows = rows.select("client_id", conversation_id=pl.format("{}-{}", "client_id", pl.int_range(pl.len())))
    turns = [
        rows.with_columns(
            timestamp=begun + np.timedelta64(20 * turn, "s"),
            speaker=pl.lit(speaker),
            text=pl.Series(texts, dtype=pl.String),
        )
        for turn, (speaker, texts) in enumerate(said)
    ]
    feedback = [
        rows.select(
            "conversation_id",
            sku=sku[:, product],
            feedback=pl.Series(np.where(is_liked[:, product], "like", "dislike")),
        )
        for product in (1, 2)
    ]
    return {"conversations": pl.concat(turns), "feedback": pl.concat(feedback)}
