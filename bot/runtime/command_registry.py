"""The registry of chat commands, and the parser that recognises a command in a message.

`bot.commands` and the features fill the registry. `bot.inbound` reads it, and so never imports a command.
"""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from enum import Enum, auto

from bot.runtime.message_context import CommandPrepareContext, MessageContext
from channels.base import Inbound
from storage.records import Session

ANY_TEXT = ".+"
"""The argument pattern of a command that takes free text."""

_COMMAND_SYNTAX = re.compile(r"(/hand\s+|! ?|/|)([A-Za-z][A-Za-z0-9]*)[.,:;!?]*(?:\s+(.*))?", re.DOTALL)
"""Matches the prefix, the name and the argument."""
_LEADING_CODE_SPAN = re.compile(r"\A`([!/][^`]*)`")
_SYNONYMS = {"unmute": "mute off", "unpause": "pause off", "resume": "pause off", "cancel": "stop", "reset": "new"}
"""Words that people try as commands, each with the command to suggest."""

CommandHandler = Callable[[MessageContext, str], None]
"""Runs a command with its argument, inside the event's transaction."""
CommandFilter = Callable[[MessageContext, str], str | None]
"""Given a command's name, returns why this session does not offer the command, or None. It must not write."""
CommandOverride = Callable[[MessageContext, str], CommandHandler | None]
"""Given a command's name, returns a handler to run in this session in place of the command's own, or None."""
HelpNote = Callable[[MessageContext, Callable[[str], bool]], str]
"""Given `CommandRegistry.is_command`, returns a paragraph for the end of `!help`, or an empty string."""
WorktreeCheck = Callable[[Session], bool]
"""Tells whether a session has begun a git worktree."""


class EventIntent(Enum):
    """What an event asks of the bot. The intent decides whether the event may overtake others."""

    TEXT = auto()
    """A message that is no command. It is a request if it is addressed to the bot."""
    REQUEST = auto()
    """A command that starts or steers a turn."""
    STOP = auto()
    APPROVE = auto()
    DENY = auto()
    OTHER = auto()

    @property
    def is_decision(self) -> bool:
        return self in (EventIntent.APPROVE, EventIntent.DENY)

    @property
    def is_urgent(self) -> bool:
        """Whether the event skips its thread's queue."""
        return self.is_decision or self is EventIntent.STOP


@dataclass(frozen=True, kw_only=True)
class Command:
    """A chat command, such as `!status`: its syntax, its line in `!help`, and the code that runs it."""

    usage: str
    """The syntax that `!help` shows, without the prefix. Its first word is the command's name."""
    summary: str
    position: int = 345
    """`!help` lists the commands by ascending position. By default a command comes just before `!help` itself."""
    run: CommandHandler
    intent: EventIntent = EventIntent.OTHER
    argument_pattern: str = ""
    """A regular expression for the whole argument. The argument may always be left out."""
    prepare: Callable[[CommandPrepareContext, str], Awaitable[object]] | None = None
    """Slow work, such as a network call, that no transaction can wait for. `run` gets the result as `ctx.prepared`.

    It is skipped if the command will not run, for example because the sender has no access. It is called again if the
    event is retried.
    """

    @property
    def name(self) -> str:
        return self.usage.partition(" ")[0]

    def accepts(self, argument: str) -> bool:
        return not argument or bool(re.fullmatch(self.argument_pattern, argument, re.DOTALL | re.IGNORECASE))


@dataclass(frozen=True, kw_only=True)
class ParsedCommand:
    """A message that the bot handles itself and never shows to the model.

    That is a command, a mistyped command, or a message that a `MessageInterceptor` has recognised.
    """

    run: CommandHandler
    argument: str = ""
    command: Command | None = None
    """None unless the message is a valid use of a registered command."""
    looks_like_ours: bool = True
    """False for a `!word` that resembles none of our commands, and so may be meant for another bot."""

    @property
    def name(self) -> str:
        return self.command.name if self.command else ""

    @property
    def intent(self) -> EventIntent:
        return self.command.intent if self.command else EventIntent.OTHER


@dataclass(frozen=True, kw_only=True)
class MessageInterceptor:
    """Recognises a message that has no command prefix but must not reach the model, such as a sign-in code.

    Unlike a command, such a message is handled again when it is edited, so that a typo can be corrected.
    """

    find: Callable[[str], str | None]
    """Returns the part of a message's text that `run` gets as its argument, or None."""
    run: CommandHandler


@dataclass(frozen=True, kw_only=True)
class StatusSection:
    """Some lines of the reply to `!status`, each in Markdown and without a bullet."""

    position: int
    """`!status` shows the sections by ascending position."""
    lines: Callable[[MessageContext], Iterable[str]] | None = None
    """Makes lines inside the command's transaction."""
    fetch: Callable[[CommandPrepareContext], Awaitable[Sequence[str]]] | None = None
    """Makes lines that take slow work, before the transaction. They are shown after those of `lines`."""


class CommandRegistry:
    """Holds the chat commands and what features add to them, and parses messages. A reload builds a new one."""

    def __init__(self) -> None:
        self._commands: dict[str, Command] = {}
        self._filters: list[CommandFilter] = []
        self._overrides: list[CommandOverride] = []
        self._recognizers: list[MessageInterceptor] = []
        self._help_notes: list[HelpNote] = []
        self._status_sections: list[StatusSection] = []
        self._worktree_checks: list[WorktreeCheck] = []

    def add_command(self, command: Command) -> None:
        if command.name in self._commands:
            raise ValueError(f"two commands are named {command.name!r}")
        self._commands[command.name] = command

    def add_filter(self, command_filter: CommandFilter) -> None:
        self._filters.append(command_filter)

    def add_override(self, override: CommandOverride) -> None:
        self._overrides.append(override)

    def add_interceptor(self, recognizer: MessageInterceptor) -> None:
        self._recognizers.append(recognizer)

    def add_help_note(self, note: HelpNote) -> None:
        self._help_notes.append(note)

    def add_status_section(self, section: StatusSection) -> None:
        self._status_sections.append(section)

    def add_worktree_check(self, check: WorktreeCheck) -> None:
        self._worktree_checks.append(check)

    def get(self, name: str) -> Command:
        return self._commands[name]

    def all(self) -> list[Command]:
        """Return the commands in the order of `!help`."""
        return sorted(self._commands.values(), key=lambda command: command.position)

    def status_sections(self) -> list[StatusSection]:
        """Return the sections in the order of `!status`."""
        return sorted(self._status_sections, key=lambda section: section.position)

    def help_notes(self, ctx: MessageContext) -> list[str]:
        return [note(ctx, self.is_command) for note in self._help_notes]

    def has_worktree(self, session: Session) -> bool:
        return any(check(session) for check in self._worktree_checks)

    def why_withheld(self, ctx: MessageContext, name: str) -> str | None:
        """Return the reply that explains why this session does not offer a command. None if it does offer it."""
        reasons = (command_filter(ctx, name) for command_filter in self._filters)
        return next(filter(None, reasons), None)

    def handler_for(self, ctx: MessageContext, command: Command) -> CommandHandler:
        """Return the command's own handler, unless a feature overrides it in this session."""
        handlers = (override(ctx, command.name) for override in self._overrides)
        return next(filter(None, handlers), command.run)

    def parse(self, event: Inbound) -> ParsedCommand | None:
        """Return the command in a message, or None for ordinary text. Bots cannot give commands.

        `!word` is always taken as a command. `/word`, or a slash command's first word, is a command only if both the
        word and the argument fit a registered command, or nearly do.
        """
        if event.from_bot:
            return None
        text = "help" if event.slash and not event.text else event.text
        return self._parse_text(text, is_slash=event.slash)

    def is_command(self, text: str) -> bool:
        """Whether a chat message with this text would be taken as one of our commands, even a mistyped one."""
        parsed = self._parse_text(text, is_slash=False)
        return parsed is not None and parsed.looks_like_ours

    def _parse_text(self, text: str, *, is_slash: bool) -> ParsedCommand | None:
        # A command that was copied from one of the bot's own messages comes in backticks.
        match = _COMMAND_SYNTAX.fullmatch(_LEADING_CODE_SPAN.sub(r"\1", text))
        if not (match and (match[1] or is_slash)):
            return self._recognize(text)
        prefix = match[1]
        name = match[2].lower()
        argument = (match[3] or "").strip()

        command = self._commands.get(name)
        if not command:
            return self._recognize(text) or self._parse_unknown_name(prefix, name, argument)
        if command.accepts(argument) or (command.intent.is_urgent and prefix in ("!", "! ", "/")):
            return ParsedCommand(run=command.run, argument=argument, command=command)
        # "/hand help me with this" is a question, and "/hand pause the rollout" is a request.
        if prefix != "!":
            return None
        if command.argument_pattern:
            advice = f"Write it as `!{command.usage}`."
        else:
            advice = f"Send `!{name}` by itself, and then the rest."
        return _mistake(f"I did nothing, because `!{name}` can't take those words. {advice}", looks_like_ours=True)

    def _recognize(self, text: str) -> ParsedCommand | None:
        if text[:1].isspace():  # The API puts a space before text that must never be taken as a command.
            return None
        for recognizer in self._recognizers:
            if argument := recognizer.find(text):
                return ParsedCommand(run=recognizer.run, argument=argument)
        return None

    def _parse_unknown_name(self, prefix: str, name: str, argument: str) -> ParsedCommand | None:
        """Return a reply that suggests the nearest command, or None if the message is probably ordinary text."""
        close_names = get_close_matches(name, self._commands, n=1, cutoff=0.7)
        suggestion = _SYNONYMS.get(name) or next(iter(close_names), "")
        if prefix != "!":
            suggested = self._commands.get(suggestion.partition(" ")[0])
            if not (suggested and suggested.accepts(argument)):
                return None
            # Any words fit a command that takes free text, and "/hand how do I…" is no typo of "now".
            if argument and suggested.argument_pattern == ANY_TEXT and prefix != "/":
                return None
        advice = f"Did you mean `!{suggestion}`?" if suggestion else "`!help` lists them."
        return _mistake(f"`!{name[:40]}` is not a command. {advice}", looks_like_ours=bool(suggestion))


def _mistake(explanation: str, *, looks_like_ours: bool) -> ParsedCommand:
    return ParsedCommand(run=lambda ctx, _: ctx.reply(explanation), looks_like_ours=looks_like_ours)
