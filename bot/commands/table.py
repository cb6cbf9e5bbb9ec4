"""The table of commands, and how a message is recognised as one."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches

from bot.bridge.addressing import Intent
from bot.bridge.visit import Visit
from bot.commands import prompts, session, turn
from channels.contract import Decision, Event, Inbound


@dataclass(frozen=True)
class Command:
    usage: str
    summary: str
    run: Callable[[Visit, str], None]
    intent: Intent = Intent.OTHER

    @property
    def name(self) -> str:
        return self.usage.partition(" ")[0]


@dataclass(frozen=True)
class Invocation:
    command: Command
    argument: str
    known: bool


def show_help(visit: Visit, _: str) -> None:
    rows = "\n".join(f"- `!{command.usage}` {command.summary}" for command in COMMANDS.values())
    visit.say(f"Mention me or send me a DM. Write again while I work, and I take it into account.\n\n{rows}")


COMMANDS = {
    command.name: command
    for command in (
        Command("stop", "ends what I am doing", turn.stop, Intent.STOP),
        Command("now TEXT", "interrupts me with a new instruction", turn.now, Intent.REQUEST),
        Command("queue TEXT", "waits until I have finished", turn.queue, Intent.REQUEST),
        Command("new", "starts a fresh session here", session.new),
        Command("status", "shows what I am doing, and what I am connected to", session.status),
        Command("approve ID [session]", "approves a call, once or for this session", prompts.approve, Intent.APPROVE),
        Command("deny ID [REASON]", "refuses a call", prompts.deny, Intent.DENY),
        Command("help", "shows this list", show_help),
    )
}

_TYPED = re.compile(r"(/hand\s+|[!/]|)([A-Za-z]+)[.,:;!]*(?:\s+(.*))?", re.DOTALL)


def parse(event: Inbound) -> Invocation | None:
    """`!word` is always a command. `/word`, or a slash command's first word, is one only if it fits the table."""
    # A command that is copied from one of the bot's own messages comes in backticks.
    text = re.sub(r"\A`([!/][^`]*)`", r"\1", event.text) or "help" * event.slash
    if event.from_bot or not (match := _TYPED.fullmatch(text)) or not (match[1] or event.slash):
        return None
    name, argument = match[2].lower(), (match[3] or "").strip()
    command = COMMANDS.get(name)
    # "/hand help me with this" is a question, and "/hand stop the deploy" is a request.
    if match[1] == "!" or (command and (not argument or " " in command.usage)):
        return Invocation(command or _unknown(name), argument, known=command is not None)
    return None


def intent(event: Event) -> Intent:
    if isinstance(event, Decision):
        return Intent.DENY if event.choice == "deny" else Intent.APPROVE
    return typed.command.intent if (typed := parse(event)) else Intent.TEXT


def _unknown(name: str) -> Command:
    def suggest(visit: Visit, _: str) -> None:
        near = get_close_matches(name, COMMANDS, n=1)
        advice = f"Did you mean `!{near[0]}`?" if near else "`!help` lists them."
        visit.say(f"`!{name[:40]}` is not a command. {advice}")

    return Command(name, "", suggest)
