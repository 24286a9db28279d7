import pytest

from ubp_platform.config.source import Source
from ubp_platform.sources.statuses import meaning_of

STATUSES = {
    "purchase": "Paid; wc-completed; ON_HOLD; partially_refunded; Refund denied; Cancellation requested; Sales Order; "
    "Return window expired; awaitingShipment; Out for delivery; not cancelled; Versendet",
    "cancelled": "Cancelled at customer request; VOIDED; payment failed; refunded; Quotation Sent; Storniert; "
    "Refund completed; Returned to sender; Cancelled - delivery failed",
    "unknown": "900; closed; not paid; unpaid; Delivery failed; Awaiting return; To be refunded; in limbo; disputed",
}


@pytest.mark.parametrize("meaning", STATUSES)
def test_a_status_is_read_only_where_its_words_are_plain(meaning):
    statuses = STATUSES[meaning].split("; ")
    assert {status: meaning_of(status, Source()) for status in statuses} == dict.fromkeys(statuses, meaning)


def test_the_users_word_comes_first():
    assert meaning_of("Refunded", Source(statuses={"refunded": "purchase"})) == "purchase"
