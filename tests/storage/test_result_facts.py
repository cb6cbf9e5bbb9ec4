"""A result's facts never keep content that its text has lost, or that a reader may not see."""

from storage.records import CallState, ResultFacts, ToolCall, VisibilityRestriction
from storage.records.redaction import is_unrestricted, redact_call

FACTS = ResultFacts(names=("https://a.example", "https://b.example"), cause="key k1 is wrong", truncated=True)


def test_facts_lose_the_names_and_the_cause_that_the_text_has_lost():
    assert FACTS.limited_to("URL: https://b.example. Error: key [deleted] is wrong") == ResultFacts(
        names=("https://b.example",), truncated=True
    )


def test_a_withheld_call_has_no_facts():
    call = ToolCall(
        id=1,
        turn_id="t",
        message_id=1,
        wire_id="w",
        tool="web_search",
        arguments="{}",
        fingerprint="f",
        read_only=True,
        reply="r",
        state=CallState.DONE,
        result="URL: https://a.example",
        origin=(VisibilityRestriction(owners=("slack:UANA",)),),
        facts=FACTS,
    )
    assert redact_call(call, is_unrestricted).facts == ResultFacts()
    assert redact_call(call, lambda _: True).facts == FACTS
