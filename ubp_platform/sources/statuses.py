"""What an order's status says. One that is not made of words that we know is never guessed at."""

import json
import re

from ubp_platform.config.source import Source
from ubp_platform.sources.column_names import words_of
from ubp_platform.sources.readers.sheet import plain_name

UNKNOWN = "unknown"
# The money went back, or the order was called off. A row that records the refund itself has such a status too.
_UNDONE = (
    r"cancell?(ed|ation)?|refund(ed)?|return(ed)?|chargeback|charged back|reversed|storn\w+|annul\w+|anulad[oa]"
    r"|cancelad[oa]|geannuleerd|(rück)?erstattet|rembours\w+|reembols\w+|キャンセル|已取消"
)
_NEVER_WAS = (
    r"void(ed)?|fail(ed|ure)?|declined?|denied|reject(ed)?|refused|fraud\w*|abandon(ed)?|expired|trash(ed)?|draft"
    r"|incomplete|unavailable|deleted|quot(e|ation)|estimate|fehlgeschlagen|abgelehnt|échouée?|fallid[oa]"
)
_NOT_DONE = r"request(ed)?|pending|window|withdrawn|denied|declined|rejected|refused|failed"  # of a refund or the like
_STANDING = (
    r"paid|complete(d)?|finished|done|final(i[sz]ed)?|succe(ss|ssful|eded)|ok|valid|active|new|open|created|placed"
    r"|received|accepted|approved|confirmed|authori[sz]ed|captured|charged|settled|invoiced|billed|posted|locked|sales?"
    r"|sold|pending|awaiting|waiting|processing|processed|progress|preparation|preparing|hold|holded|backorder(ed)?"
    r"|picked|picking|packed|packing|ready|(un)?shipped|(un)?fulfill?ed|dispatched|despatched|sent|transit|delivered"
    r"|out for delivery|collected"
    r"|partial(ly)?|partly|bezahlt|versendet|versandt|geliefert|abgeschlossen|offen|bearbeitung|payée?"
    r"|expédiée?|livrée?|terminée?|pagad[oa]|enviad[oa]|entregad[oa]|completad[oa]|pendiente|betaald|verzonden"
)
_FILLER = r"wc|order|payment|status|fulfill?ment|shipment|shipping|delivery|pickup|in|on|out|for|to|be|and|up|fully"


def meaning_of(status: str, source: Source) -> str:
    """For a purchase: `purchase`, `cancelled` or `unknown`."""
    own = {plain_name(name): meaning for name, meaning in source.statuses.items()}
    return own.get(plain_name(status)) or _read(words_of(status))


def stops_a_refund(status: str) -> bool:
    """For a refund's own row: whether it says that no money went back."""
    return _has(_NEVER_WAS, words_of(status))


def status_question(lines: dict[str, int]) -> str:
    listed = ", ".join(f"{status!r} ({count:,} lines)" for status, count in list(lines.items())[:20])
    return (
        f"Was an order sold, or cancelled, if its status is {listed}? Under [source.statuses], answer "
        f'"purchase" or "cancelled" for each, as in {json.dumps(next(iter(lines)), ensure_ascii=False)} = "purchase".'
    )


def _read(words: str) -> str:
    if _has(_UNDONE, words):
        is_partial = _has(r"partial(ly)?|partly|teilweise", words) or re.search(rf"\b(no|not|non) ({_UNDONE})", words)
        is_averted = re.fullmatch(rf"(order )?(cancel|cancell?ation|refund|return)( ({_NOT_DONE}))+( expired)?", words)
        if is_partial or is_averted:
            return "purchase"
        # "Cancelled at customer request" says what was done. "Awaiting return" leaves it open.
        if _has("to be|will|awaiting", words):
            return UNKNOWN
        is_done = re.search(r"\b(cancell?|refund|return)ed\b", words)
        return "cancelled" if is_done or not _rest(words, _UNDONE, _FILLER, "completed?|full") else UNKNOWN
    if _has(_NEVER_WAS, words):
        return UNKNOWN if _has("delivery|shipment|not?|check|review|suspected", words) else "cancelled"
    return "purchase" if _has(_STANDING, words) and not _rest(words, _STANDING, _FILLER) else UNKNOWN


def _has(pattern: str, words: str) -> bool:
    return bool(re.search(rf"\b({pattern})\b", words))


def _rest(words: str, *patterns: str) -> str:
    return re.sub(rf"\b({'|'.join(patterns)})\b", "", words).strip()
