"""Parses an event as a command. The later stages all work with the result."""

from dataclasses import dataclass, replace

from bot.runtime.command_registry import CommandRegistry, EventIntent, ParsedCommand
from bot.runtime.message_context import EventDetails
from channels.base import ChannelEvent, Decision, Inbound, MessageDeletion


@dataclass(frozen=True)
class ParsedEvent:
    """An event from the inbox, with the command that it holds."""

    inbox_id: int
    event: ChannelEvent
    command: ParsedCommand | None

    @property
    def intent(self) -> EventIntent:
        match self.event:
            case Decision(choice="deny"):
                return EventIntent.DENY
            case Decision():
                return EventIntent.APPROVE
            case MessageDeletion():
                return EventIntent.STOP
        return self.command.intent if self.command else EventIntent.TEXT


def parse_event(inbox_id: int, event: ChannelEvent, commands: CommandRegistry) -> ParsedEvent:
    command = commands.parse(event) if isinstance(event, Inbound) else None
    return ParsedEvent(inbox_id, event, command)


def apply_details(parsed: ParsedEvent, details: EventDetails, commands: CommandRegistry) -> ParsedEvent:
    """Correct the parse in the two cases where the look-ups have changed what the message says or who says it."""
    event = parsed.event
    if not isinstance(event, Inbound):
        return parsed
    if details.person.automatic:
        # On Matrix, a bot that the config lists can look like a person. Bots give no commands.
        return ParsedEvent(parsed.inbox_id, replace(event, from_bot=True), None)
    if details.content and details.content.message.text != event.text:
        # Ids were replaced with names, or a hook revised the text. A command must get its argument from the new text.
        rewritten = replace(event, text=details.content.message.text)
        return replace(parsed, command=commands.parse(rewritten))
    return parsed
