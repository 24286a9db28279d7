"""The settings that say where the data is."""

import codecs
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ubp_platform.config.base import Place, Section, Share, TableName, UserPath, Zone
from ubp_platform.schema import (
    CONVERSATION_TABLES,
    CORRECTIONS,
    EMOTIONS,
    LINE_MONEY,
    MAX_DOUBT,
    ORDER_MONEY,
    STANDING,
    UNANSWERED,
)


def _known_encoding(name: str) -> str:
    try:
        codecs.lookup(name)
    except LookupError:
        raise ValueError(f"'{name}' is not an encoding; use a name such as cp1252 or utf-16") from None
    return name


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else () if value is None else value


def _one_of(*choices: str) -> AfterValidator:
    def check(value: str) -> str:
        if value not in choices:
            problem = "this needs your answer" if value == UNANSWERED else f"'{value}' is not known"
            raise ValueError(f"{problem}; give one of {', '.join(choices)}")
        return value

    return AfterValidator(check)


RESERVED_NAMES = (*STANDING, "client_id", "client_index", "known_on", "as_of", "version")  # beside the attributes
Columns = Annotated[tuple[str, ...], BeforeValidator(_listed)]  # one, or a list


class Table(Section):
    """Where a table is, and how its files are written. What is left unset is read off each file."""

    path: Place
    table: str | None = None
    sql: str | None = None
    new_rows_by: str | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["day_first", "month_first"] | None = None
    leave_out: dict[TableName, str] = {}  # from a reason to the SQL condition of the rows that it rejects

    @field_validator("*", mode="before")
    @classmethod
    def _is_answered(cls, value: object) -> object:
        if value == UNANSWERED:
            raise ValueError("this needs your answer; the comment above it has the question")
        return value

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if self.table and self.sql:
            raise ValueError("give only one of table and sql")
        return self

    @property
    def label(self) -> str:
        """What a report calls it."""
        return self.table if self.table and isinstance(self.path, str) else Path(self.path).name

    @property
    def stem(self) -> str:
        """`orders`, of `shop.orders` or of `drops/orders_*.csv.gz`."""
        return self.table.split(".")[-1] if self.table else re.split(r"[_ -]*[.*?\[]", Path(self.path).name)[0]

    def columns(self) -> dict[str, str]:
        """The user's column for each of ours."""
        named = self.model_dump(exclude={*AttributeColumns.model_fields, "event_type"}, exclude_none=True)
        lists = {role: columns for role, columns in named.items() if isinstance(columns, tuple) and role != "join"}
        numbered = {f"{role}_{at}": column for role, columns in lists.items() for at, column in enumerate(columns)}
        return {role: column for role, column in named.items() if isinstance(column, str)} | numbered


TableOrPath = Annotated[Table, BeforeValidator(lambda value: {"path": value} if isinstance(value, str) else value)]


class AttributeColumns(Table):
    """A table with columns that describe the customer, such as their country."""

    attributes: Columns = ()
    vouched: Columns = ()  # those of them that the user knows to say nothing of what happened later

    @model_validator(mode="after")
    def _are_attributes(self) -> Self:
        if unknown := set(self.vouched) - set(self.attributes):
            raise ValueError(f"'{min(unknown)}' is vouched for, and so must be among the attributes")
        if taken := [name for name in self.attributes if name.lower() in RESERVED_NAMES]:
            raise ValueError(f"an attribute cannot be called '{taken[0]}', which is one of our own columns")
        return self


class Join(Table):
    """A table with one row for each key, such as the orders, whose columns are added to their lines."""

    on: str
    key: str | None = None  # its own name for `on`, if that is another


class EventTable(AttributeColumns):
    client_id: str | None = None
    other_client_ids: Columns = ()  # of the same person, such as an e-mail address
    device_id: str | None = None  # such as a cookie
    timestamp: str
    time_of_day: str | None = None
    event: Columns = ()  # the first that is filled in counts
    event_type: str = "purchase"
    order_id: str | None = None
    status: Columns = ()
    cancelled: Columns = ()
    is_return: str | None = None
    product_id: str | None = None
    other_product_ids: Columns = ()
    category: str | None = None
    name: str | None = None
    price: str | None = None
    amount: str | None = None
    quantity: str | None = None
    currency: str | None = None
    url: str | None = None
    query: str | None = None
    minor_units: bool = False
    blank_price: NonNegativeFloat | None = None
    blank_quantity: PositiveFloat | None = None
    money: dict[str, Annotated[str, _one_of(*LINE_MONEY, *ORDER_MONEY, "ignore")]] = {}  # what each further column is
    join: tuple[Join, ...] = ()

    @model_validator(mode="after")
    def _has_customers(self) -> Self:
        is_of_refunds = self.order_id and self.event_type in (*CORRECTIONS, "discount")
        if not (self.client_id or self.other_client_ids or self.device_id or is_of_refunds):
            raise ValueError("client_id is required. Only a table of refunds or discounts may give order_id alone")
        return self

    def columns(self) -> dict[str, str]:
        money = {f"money_{at}": column for at, column in enumerate(self.money) if self.money[column] != "ignore"}
        return super().columns() | money


class ProductTable(Table):
    product_id: str
    category: str | None = None
    name: str | None = None
    price: str | None = None
    brand: str | None = None
    entity: str | None = None  # its name in the knowledge graph


class ClientTable(Table):
    client_id: str


class CustomerTable(ClientTable, AttributeColumns):
    timestamp: str | None = None  # from when the row holds


class FeatureTable(ClientTable):
    timestamp: str | None = None


class ClientAliases(ClientTable):
    alias: str
    timestamp: str | None = None  # when the link was learned


class ProductAliases(Table):
    product_id: str
    alias: str
    timestamp: str | None = None


class ConversationTable(Table):
    """A row for each turn."""

    conversation_id: str
    client_id: str | None = None
    speaker: str
    text: str
    turn: str | None = None
    timestamp: str | None = None
    products: str | None = None
    speakers: dict[str, Literal["customer", "agent", "ignore"]] = {}
    emotions: dict[str, str] = {}  # the column of each one's probability

    @model_validator(mode="after")
    def _is_readable(self) -> Self:
        if not (self.turn or self.timestamp):
            raise ValueError("give turn or timestamp, to put a conversation's turns in order")
        if unknown := set(self.emotions) - set(EMOTIONS):
            raise ValueError(f"there is no emotion {', '.join(sorted(unknown))}; they are {', '.join(EMOTIONS)}")
        return self

    def columns(self) -> dict[str, str]:
        return super().columns() | {f"emotion_{name}": column for name, column in self.emotions.items()}


class FeedbackTable(Table):
    conversation_id: str
    product_id: str
    feedback: str


class KnowledgeTable(Table):
    head: str
    relation: str
    tail: str


class IdRules(Section):
    """How ids that are spelt in several ways become one. A rule that is left out is pointed out where it would help."""

    case: Literal["keep", "lower", "upper"] | None = None
    leading_zeros: Literal["keep", "drop"] | Annotated[int, Field(gt=0, le=100)] | None = None  # or digits to pad to
    whole_numbers: bool | None = None


class Source(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    demo: Literal["complete_journey"] | None = None
    challenge: UserPath | None = None
    read_targets: bool = False
    events: list[EventTable] = []
    products: ProductTable | None = None
    clients: CustomerTable | None = None
    embed: ClientTable | None = None
    client_aliases: ClientAliases | None = None
    product_aliases: ProductAliases | None = None
    features: dict[TableName, FeatureTable] = {}
    conversations: ConversationTable | None = None
    feedback: FeedbackTable | None = None
    knowledge: KnowledgeTable | None = None
    event_names: dict[str, str] = {}
    statuses: dict[str, Annotated[str, _one_of("purchase", "cancelled")]] = {}
    anonymous_ids: list[str] | None = None
    not_products: list[str] | None = None
    adjustments: list[str] | None = None
    discounts: list[str] | None = None  # adjustments that are taken off, whatever their sign
    name_stands_in: bool | None = None  # for a blank product id
    client_ids: IdRules = IdRules()
    product_ids: IdRules = IdRules()
    max_linked_ids: PositiveInt | None = None  # an id that ties more together is shared
    renamed_products: bool = True
    currency: str | None = None
    exchange_rates: dict[str, PositiveFloat] = {}
    timezone: Zone = "UTC"
    duplicates: Literal["overlaps", "keep", "drop"] = "overlaps"
    max_malformed_share: Share = 0.01
    max_unreconciled_share: Share = MAX_DOUBT

    @model_validator(mode="after")
    def _one_log(self) -> Self:
        if sum(map(bool, (self.demo, self.challenge, self.events))) > 1:
            raise ValueError("give only one of demo, challenge and [[source.events]]")
        if (self.feedback or self.knowledge) and not self.conversations:
            raise ValueError("feedback and knowledge are read only beside [source.conversations]")
        if (self.client_aliases or self.product_aliases) and not self.events:
            raise ValueError("aliases are read only beside [[source.events]]")
        if taken := self.features.keys() & self.conversation_tables:
            raise ValueError(f"[source.features.{min(taken)}] needs another name beside [source.{min(taken)}]")
        if len({name.lower() for name in self.attributes}) < len(self.attributes):
            raise ValueError(f"an attribute is listed twice among {', '.join(self.attributes)}")
        return self

    @property
    def order_attributes(self) -> list[str]:
        return list(dict.fromkeys(name for table in self.events for name in table.attributes))

    @property
    def attributes(self) -> list[str]:
        return [*self.order_attributes, *(self.clients.attributes if self.clients else ())]

    @property
    def conversation_tables(self) -> dict[str, Table]:
        return {name: table for name in CONVERSATION_TABLES if (table := getattr(self, name))}

    @property
    def has_only_conversations(self) -> bool:
        return bool(self.conversations) and not (self.demo or self.challenge or self.events)

    @property
    def has_amounts(self) -> bool:
        return bool(self.demo) or self.has_order_money or any(table.price or table.amount for table in self.events)

    @property
    def has_order_ids(self) -> bool:
        return any(table.order_id for table in self.events)

    @property
    def links_customers(self) -> bool:
        return bool(self.client_aliases) or any(table.other_client_ids or table.device_id for table in self.events)

    @property
    def has_other_product_ids(self) -> bool:
        return any(table.other_product_ids for table in self.events)

    @property
    def links_products(self) -> bool:
        has_names = any(table.name for table in self.events) or bool(
            self.events and self.products and self.products.name
        )
        return bool(self.product_aliases) or self.has_other_product_ids or (self.renamed_products and has_names)

    @property
    def money(self) -> set[str]:
        """What the further columns of money mean, in any table."""
        return {meaning for table in self.events for meaning in table.money.values()} - {"ignore"}

    @property
    def has_order_money(self) -> bool:
        return not self.money.isdisjoint(ORDER_MONEY)


class Sql(Section):
    folder: UserPath | None = None
