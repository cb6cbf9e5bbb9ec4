"""Removes from a message or a tool call whatever its reader may not see. The stored row is not changed."""

from collections.abc import Callable
from dataclasses import replace

from storage.records import Message, Origin, ProviderState, ResultFacts, ToolCall

OriginCheck = Callable[[Origin], bool]
"""Tells whether a reader may see content with a given origin."""

WITHHELD = "[Withheld: this is for people with other rights.]"


def is_unrestricted(origin: Origin) -> bool:
    """The `OriginCheck` for content that is made for everyone in a thread, such as a title."""
    return not origin


def redact_message(message: Message, may_see: OriginCheck) -> Message:
    """Return the message as the reader may see it.

    A restricted answer that the thread shows keeps its text, and loses only the model's reasoning.
    """
    if message.summary_origin and not may_see(message.summary_origin):
        message = replace(message, summary="", summary_origin=())
    if not message.origin or may_see(message.origin):
        return message
    stripped = replace(message, origin=(), replay=_without_data(message.replay))
    return stripped if message.posted else withhold_message(stripped)


def redact_call(call: ToolCall, may_see: OriginCheck) -> ToolCall:
    """Return the call as the reader may see it."""
    return call if not call.origin or may_see(call.origin) else withhold_call(call)


def withhold_message(message: Message) -> Message:
    """Return the message with a placeholder in place of its content."""
    text = WITHHELD if message.text or message.files else ""
    return replace(
        message, text=text, annotation=None, files=(), mentions=(), summary="", replay=_without_data(message.replay)
    )


def withhold_call(call: ToolCall) -> ToolCall:
    """Return the call without its arguments and its result.

    The tool's name and the outcome stay, so that nobody concludes that a write was never made.
    """
    result = "" if call.open else f"{WITHHELD} The call's outcome: {call.state}."
    return replace(call, arguments="{}", result=result, facts=ResultFacts(), origin=())


def _without_data(state: ProviderState | None) -> ProviderState | None:
    return ProviderState(state.origin) if state else None
