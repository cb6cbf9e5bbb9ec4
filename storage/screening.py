"""Takes out of a message or a call what its reader may not see. The stored row stays as it is."""

from collections.abc import Callable
from dataclasses import replace

from storage.records import Call, Message, Origin, Replay

MaySee = Callable[[Origin], bool]

WITHHELD = "[Withheld: this is for people with other rights.]"


def unrestricted_only(origin: Origin) -> bool:
    """For content that is made for everyone in a thread, such as a title."""
    return not origin


def screened_message(message: Message, may_see: MaySee) -> Message:
    """An answer that the thread shows keeps its text, and loses the model's reasoning."""
    if message.summary_origin and not may_see(message.summary_origin):
        message = replace(message, summary="", summary_origin=())
    if not message.origin or may_see(message.origin):
        return message
    bare = replace(message, origin=(), replay=message.replay and Replay(message.replay.origin))
    return bare if message.posted else withheld_message(bare)


def screened_call(call: Call, may_see: MaySee) -> Call:
    return call if not call.origin or may_see(call.origin) else withheld_call(call)


def withheld_message(message: Message) -> Message:
    said = WITHHELD if message.text or message.files else ""
    return replace(
        message, text=said, files=(), mentions=(), summary="", replay=message.replay and Replay(message.replay.origin)
    )


def withheld_call(call: Call) -> Call:
    """The tool's name and the outcome stay, so that nobody takes a write for one that was never made."""
    return replace(
        call, arguments="{}", result="" if call.open else f"{WITHHELD} The call's outcome: {call.state}.", origin=()
    )
