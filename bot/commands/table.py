"""The table of commands, and how a message is recognised as one."""

from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches

from bot.bridge import addressing
from bot.bridge.visit import Visit
from bot.commands import prompts, session, turn
from channels.contract import Inbound


@dataclass(frozen=True)
class Command:
    usage: str
    summary: str
    run: Callable[[Visit, str], None]
    urgent: bool = False
    """It is handled ahead of the thread's earlier messages."""
    decides: bool = False
    """The prompt says who may use it, so a named approver needs no other access."""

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
        Command("stop", "ends what I am doing", turn.stop, urgent=True),
        Command("now TEXT", "interrupts me with a new instruction", turn.now),
        Command("queue TEXT", "waits until I have finished", turn.queue),
        Command("new", "starts a fresh session here", session.new),
        Command("status", "shows what I am doing, and what I am connected to", session.status),
        Command(
            "approve ID [session]",
            "approves a call, once or for this session",
            prompts.approve,
            urgent=True,
            decides=True,
        ),
        Command("deny ID [REASON]", "refuses a call", prompts.deny, urgent=True, decides=True),
        Command("help", "shows this list", show_help),
    )
}


def parse(event: Inbound) -> Invocation | None:
    if not (typed := addressing.typed(event)):
        return None
    command = COMMANDS.get(typed.name)
    # "/hand help me with this" is a question, and "/hand stop the deploy" is a request.
    if typed.certain or (command and (not typed.argument or " " in command.usage)):
        return Invocation(command or _unknown(typed.name), typed.argument, known=command is not None)
    return None


def _unknown(name: str) -> Command:
    def suggest(visit: Visit, _: str) -> None:
        near = get_close_matches(name, COMMANDS, n=1)
        advice = f"Did you mean `!{near[0]}`?" if near else "`!help` lists them."
        visit.say(f"`!{name[:40]}` is not a command. {advice}")

    return Command(name, "", suggest)
