"""The command that shows what the last turn did."""

from agent import branching
from agent.duration import spoken
from agent.tools.running import cap
from agent.wording import escape, fenced, paragraphs
from bot.bridge.visit import Visit
from bot.commands.session import NO_SESSION
from bot.exports.loading import CLOSINGS
from storage import audit, turns
from storage.records import Call, CallState, Deed
from storage.screening import screened_call

MOST_TRACED = 20
TRACED_CHARS = 600


def trace(visit: Visit, _: str) -> None:
    """A thread never shows a tool's output, which the rules may have allowed only to those who asked."""
    if not visit.binding:
        visit.say(NO_SESSION)
        return
    exchange = branching.last_exchange(visit.conn, visit.session)
    if not (exchange and exchange.calls):
        visit.tell("The last turn used no tools.")
        return
    # Not whoever steered, who may have joined after a call that they could not have made.
    full = visit.is_or_outranks(turns.get(visit.conn, exchange.calls[0].turn_id).requester)
    shown = exchange.calls[-MOST_TRACED:]
    deeds = audit.of_calls(visit.conn, [call.id for call in shown])
    visit.whisper(
        paragraphs(
            f"The last {MOST_TRACED} of {len(exchange.calls)} calls:" if len(shown) < len(exchange.calls) else "",
            *(
                _traced(
                    screened_call(call, visit.may_see), [deed for deed in deeds if deed.call_id == call.id], full=full
                )
                for call in shown
            ),
            "" if full else "Arguments and results are shown only to whoever asked, and to admins.",
        )
    )


def _traced(call: Call, deeds: list[Deed], *, full: bool) -> str:
    started = next((deed.at for deed in deeds if deed.what == "call started"), None)
    state = "outcome unknown" if call.state is CallState.UNKNOWN else call.state
    took = f" after {spoken(deeds[-1].at - started)}" if started and not call.open else ""
    rule = f" (rule: {escape(call.rule)})" if call.rule else ""
    decisions = (deed.detail for deed in deeds if deed.what in CLOSINGS)
    head = " ".join([f"**{escape(call.tool)}**: {state}{took}{rule}.", *map(escape, decisions)])
    if not full:
        return head
    body = "\n→ ".join(cap(text, TRACED_CHARS) for text in (call.arguments, call.result.rstrip("\n")) if text)
    return paragraphs(head, fenced(body))
