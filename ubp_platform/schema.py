"""The names that every part of the platform shares."""

FINAL = "final_embedding"
EMBEDDING_WIDTH = 512
AGGREGATED_WIDTH = 166
FORMAT_VERSION = 3
MAX_CLIENTS = 2**29  # that the models read: an event's key holds its client and its second in 63 bits
MAX_ID_LENGTH = 128  # of a client's. In client_ids.npy, every id takes the room of the longest

KEYS = ["client_id", "cutoff"]  # of a snapshot: a client at a date

DAGSTER_COPY_MARK = "# A copy, which is replaced at each start. To change it, put a dagster.yaml beside ubp.toml.\n"
SIMULATED_MARK = "simulated.json"  # in a folder that the simulator wrote

EVENT_TYPES = ("purchase", "cart", "remove", "view", "search")
CORRECTIONS = ("return", "adjustment")  # they change what a customer has paid, and show no interest in anything
ORDER_EVENTS = ("purchase", *CORRECTIONS)  # net revenue is the sum of their amounts
CHALLENGE_TABLES = {
    "product_buy": "purchase",
    "add_to_cart": "cart",
    "remove_from_cart": "remove",
    "page_visit": "view",
    "search_query": "search",
}

# What shops call our event types, in lower case and without separators.
_EVENT_SYNONYMS = {
    "purchase": "purchase purchased productbuy buy bought order ordered transaction sale ordercompleted orderplaced",
    "cart": "cart addtocart addedtocart cartadd addcart addtobasket basket addtobag productadded",
    "remove": "remove removefromcart removedfromcart cartremove removefrombasket removefrombag productremoved",
    "view": "view viewed pagevisit pageview pv visit viewitem itemview productview productviewed detail click"
    " page screen",
    "search": "search searchquery query productssearched viewsearchresults",
    "return": "return returned refund refunded orderrefunded cancel cancelled canceled cancellation ordercancelled",
    "ignore": "identify alias group",  # they tell only who somebody is
}
EVENT_NAMES = {name: event_type for event_type, names in _EVENT_SYNONYMS.items() for name in names.split()}

# What a further column of money can be. An order's may stand on one of its lines, or on each.
LINE_MONEY = (
    "discount",
    "unit_discount",
    "discount_percent",
    "discount_fraction",
    "refund",
    "refunded_quantity",
    "returned",
    "charge",
    "included_charge",
)
ORDER_MONEY = (
    "order_discount",
    "order_discount_percent",
    "order_discount_fraction",
    "order_refund",
    "order_charge",
    "order_amount",
    "order_subtotal",
    "order_total",
)
UNANSWERED = "?"  # what `ubp init` writes where it needs an answer
ROUNDING, ROUNDING_SHARE = 0.011, 0.002  # what it may put between an order's total and its lines: for each, or in all
NEVER_KNOWN = "9999-01-01"  # the `known_at` of a visitor's event, while nothing ties it to a customer
MAX_DOUBT = 0.01  # the share of the revenue that may be in doubt without stopping a run

MIN_BUYERS = 30  # in a window, to learn or judge anything by

# Why a row is not an event. Too many rows that are malformed stop the run; the other reasons are only counted.
MALFORMED_REASONS = (
    "malformed_line",
    "bad_timestamp",
    "bad_number",
    "missing_event",
    "rounded_id",
    "long_id",
    "unmatched_order",
    "stray_date",
)

EMOTIONS = ("like", "curious", "happy", "grateful", "negative", "neutral", "nostalgia", "agreement", "surprise")
MAX_MESSAGE_LENGTH = 2_000  # characters. The rest of a longer one is not read
CONVERSATION_TABLES = ("conversations", "feedback", "knowledge")
# What shops call the speakers and the feedback, in lower case and without separators.
_SPEAKER_SYNONYMS = {
    "customer": "customer client user enduser visitor shopper buyer seeker human",
    "agent": "agent assistant bot chatbot operator support admin staff recommender",
}
_FEEDBACK_SYNONYMS = {
    "like": "like liked positive thumbsup yes true",
    "dislike": "dislike disliked negative thumbsdown no false",
    "not_said": "notsaid neutral unknown",
}
SPEAKER_NAMES = {name: speaker for speaker, names in _SPEAKER_SYNONYMS.items() for name in names.split()}
FEEDBACK_NAMES = {name: feedback for feedback, names in _FEEDBACK_SYNONYMS.items() for name in names.split()}

PROPENSITY_TASKS = ("propensity_category", "propensity_sku", "propensity_new_sku", "propensity_price")
TASKS = ("churn", "conversion", *PROPENSITY_TASKS)
PREDICTED_TASKS = {
    "churn": "The probability that a past buyer buys nothing in the next horizon.",
    "propensity_sku": "The probability of buying each top product in the next horizon.",
    "propensity_category": "The probability of buying from each top category in the next horizon.",
    "propensity_price": "The probability of buying in each price bucket in the next horizon.",
}
PREDICTION_TABLES = {f"{task}_predictions": task for task in PREDICTED_TASKS}
# Price buckets change with each retrain, and their task costs as much as the others together.
SCORED_TASKS = ("churn", "propensity_sku", "propensity_category")
EXPLANATIONS, EXPLAINED_REASONS = "explanations", 3  # the table that `ubp explain` reads, and its rows for a customer
DELIVERED_TABLES = ("embeddings", *PREDICTION_TABLES)
AUDIENCES, AUDIENCE_SUFFIX = "audiences", "_audience"  # the table of all the saved ones; and how each one's own ends
MARKETING_TABLES = (AUDIENCES, "campaigns", "campaign_results")  # an output gets them only if it names them
STANDING = ("orders", "spend", "days_since_first", "days_since_last")  # what `among` sees beside the attributes
ATTRIBUTE_HISTORY = "attribute_history"
VALUE_TASKS = ("spend", "net_spend")  # one model. They differ in their usual horizon
VALUE_HORIZON_DAYS, MAX_VALUE_DAYS = 180, 3_660
FORECAST, FORECAST_DAYS, MAX_FORECAST_DAYS = "revenue_forecast", 91, 366
SALES_TABLES = ("daily_sales", "anonymous_sales", "special_days")  # all that the forecast reads
CONTRASTIVE_OUTPUTS = "contrastive_outputs"
PRODUCT_VECTORS = "product_vectors"
# The questions that have a backtest of their own.
QUESTIONS = (
    "net_spend",
    "next_order",
    "next_order_of_product",
    "product_buyers",
    "category_buyers",
    "launch",
    "bought_together",
)
