"""The command that shows what the last turn did."""

from agent.context import branches
from agent.tools.execution import truncate_middle
from agent.util.durations import format_duration
from agent.util.formatting import code_block, escape_markdown, paragraphs
from bot.bridge.visit import Visit
from bot.commands.session import NO_SESSION
from bot.features.exports.loader import CLOSINGS
from storage.queries import audit, turns
from storage.records import AuditEvent, CallState, ToolCall
from storage.records.redaction import redact_call

MOST_TRACED = 20
TRACED_CHARS = 600


def trace(visit: Visit, _: str) -> None:
    """A thread never shows a tool's output, which the rules may have allowed only to those who asked."""
    if not visit.binding:
        visit.say(NO_SESSION)
        return
    exchange = branches.last_turn(visit.conn, visit.session)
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
                    redact_call(call, visit.may_see), [deed for deed in deeds if deed.call_id == call.id], full=full
                )
                for call in shown
            ),
            "" if full else "Arguments and results are shown only to whoever asked, and to admins.",
        )
    )


def _traced(call: ToolCall, deeds: list[AuditEvent], *, full: bool) -> str:
    started = next((deed.at for deed in deeds if deed.what == "call started"), None)
    state = "outcome unknown" if call.state is CallState.UNKNOWN else call.state
    took = f" after {format_duration(deeds[-1].at - started)}" if started and not call.open else ""
    rule = f" (rule: {escape_markdown(call.rule)})" if call.rule else ""
    decisions = (deed.detail for deed in deeds if deed.what in CLOSINGS)
    head = " ".join([f"**{escape_markdown(call.tool)}**: {state}{took}{rule}.", *map(escape_markdown, decisions)])
    if not full:
        return head
    body = "\n→ ".join(
        truncate_middle(text, TRACED_CHARS) for text in (call.arguments, call.result.rstrip("\n")) if text
    )
    return paragraphs(head, code_block(body))
