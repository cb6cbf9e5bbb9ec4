"""The table of commands, and how a message is recognised as one."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches

from agent.util.formatting import paragraphs
from bot.bridge.addressing import Intent
from bot.bridge.visit import Visit
from bot.commands import choices, console, context, history, plan, prompts, quiet, session, status, trace, turn, usage
from bot.features.automation.jobs import commands as jobs_commands
from bot.features.automation.workflows import commands as workflows_commands
from bot.features.coding import commands as coding_commands
from bot.features.exports import commands as exports_commands
from bot.features.mcp.commands import confirm_sign_in
from bot.features.mcp.oauth import confirmation
from bot.features.memory import commands as memory_commands
from bot.features.runners.commands import runner_commands_help, unavailable_notice
from bot.features.subagents import commands as subagents_commands
from channels.base import ChannelEvent, Decision, Inbound, MessageDeletion


@dataclass(frozen=True)
class Command:
    usage: str
    summary: str
    effect: Callable[[Visit, str], None]
    intent: Intent = Intent.OTHER
    takes: str = ""
    """A pattern for its argument."""

    @property
    def name(self) -> str:
        return self.usage.partition(" ")[0]

    def run(self, visit: Visit, argument: str) -> None:
        if self.name and (instead := unavailable_notice(visit, self.name)):
            visit.say(instead)
        else:
            self.effect(visit, argument)

    def fits(self, argument: str) -> bool:
        return not argument or bool(re.fullmatch(self.takes, argument, re.DOTALL | re.IGNORECASE))


@dataclass(frozen=True)
class Invocation:
    command: Command
    argument: str
    known: bool = True
    near: bool = False
    """Whether it is a slip for a command."""


def show_help(visit: Visit, argument: str) -> None:
    commands = [command for command in COMMANDS.values() if not unavailable_notice(visit, command.name)]
    shown, rest = (commands, []) if argument else (commands[:_FIRST], commands[_FIRST:])
    rows = "\n".join(f"- `!{command.usage}` {command.summary}" for command in shown)
    names = " ".join(f"`!{command.name}`" for command in rest if command.name != "help")
    more = f"There are also {names}. `!help all` explains them." if rest else ""
    lead = "Mention me or send me a DM. Write again while I work, and I take it into account."
    visit.say(paragraphs(lead, rows, more, runner_commands_help(visit, is_command)))


_TEXT, _ID, _SWITCH = ".+", r"`?[a-z0-9]{5}\d\b", "on|off"
_FIRST = 5
_LONGEST_WITH_A_CODE = 200

COMMANDS = {
    command.name: command
    for command in (
        Command("stop [all]", "ends what I am doing; with `all`, everywhere (admins)", turn.stop, Intent.STOP, "all"),
        Command("now TEXT", "interrupts me with a new instruction", turn.now, Intent.REQUEST, _TEXT),
        Command("new", "starts a fresh session here", session.new),
        Command("retry", "has me answer the last request again", history.retry, Intent.REQUEST),
        Command("status", "shows what I am doing, and what I am connected to", status.status),
        Command("queue TEXT", "waits until I have finished", turn.queue, Intent.REQUEST, _TEXT),
        Command("btw QUESTION", "asks on the side, with no tools and no trace", turn.btw, Intent.REQUEST, _TEXT),
        Command("plan [TEXT|off]", "lets me only read until my plan is approved", plan.plan, Intent.REQUEST, _TEXT),
        Command("approve ID [session]", "approves a call or a plan", prompts.approve, Intent.APPROVE, f"{_ID}.*"),
        Command("deny ID [REASON]", "refuses a call or a plan", prompts.deny, Intent.DENY, f"{_ID}.*"),
        Command("undo", "has me forget the last exchange", history.undo),
        Command("fork", "goes on in a copy of this session", session.fork),
        Command("list", "shows this thread's sessions", session.list_sessions),
        Command("switch N", "goes back to one of them", session.switch, takes=r"\d+"),
        Command("trace", "shows you the last turn's calls and decisions", trace.trace),
        Command(
            "export [markdown|jsonl|pairs|atif]",
            "sends you this session",
            exports_commands.export,
            takes=exports_commands.TAKES,
        ),
        Command("console", "sends you a link to the console", console.console),
        Command(
            "agent [NAME|+SNIPPET]", "shows or changes the agent", choices.agent, takes=rf"[\w-]+|{choices.SWITCHES}"
        ),
        Command("model [NAME]", "shows or changes the model", choices.model, takes=r"\S+"),
        Command("tools [+NAME|-NAME]", "shows or switches my tools", choices.tools, takes=choices.SWITCHES),
        Command("project [NAME|none]", "shows or changes the project", choices.project, takes=r"[\w-]+"),
        Command(
            "kind [task|review|chat]",
            "shows or changes what I may do here",
            coding_commands.kind,
            takes=coding_commands.KINDS,
        ),
        Command(
            "diff [file|ID]", "posts the change in my worktree", coding_commands.diff, takes=coding_commands.DIFF_TAKES
        ),
        Command("pr [TEXT]", "has me make a pull request of it", coding_commands.pull_request, Intent.REQUEST, _TEXT),
        Command(
            "review [N|BRANCH]",
            "has me review a change",
            coding_commands.review,
            Intent.REQUEST,
            coding_commands.REVIEW_TAKES,
        ),
        Command(
            "memory [search WORDS|delete N]",
            "shows you my memories here",
            memory_commands.memory,
            takes=memory_commands.TAKES,
        ),
        Command("context", "shows how full the model's window is", context.context),
        Command("compact", "has me summarise all but the last exchange", context.compact),
        Command("usage", "shows you the tokens, the cost and the budgets", usage.usage),
        Command(
            "jobs [history|run|pause|resume|delete NAME]",
            "shows or changes jobs",
            jobs_commands.manage,
            takes=jobs_commands.TAKES,
        ),
        Command(
            "workflow [run NAME|cancel|resume]",
            "runs a workflow",
            workflows_commands.workflow,
            takes=workflows_commands.TAKES,
        ),
        Command(
            "subagents [stop|steer NAME]",
            "shows my subagents",
            subagents_commands.subagents,
            takes=subagents_commands.TAKES,
        ),
        Command("mute [off]", "keeps me quiet in this thread", quiet.mute, takes=_SWITCH),
        Command("pause [off]", "holds all my work, everywhere (admins)", quiet.pause, takes=_SWITCH),
        Command("help [all]", "shows the commands", show_help, takes="all"),
    )
}

_TYPED = re.compile(r"(/hand\s+|! ?|/|)([A-Za-z][A-Za-z0-9]*)[.,:;!?]*(?:\s+(.*))?", re.DOTALL)
_OTHER_WORDS = {"unmute": "mute off", "unpause": "pause off", "resume": "pause off", "cancel": "stop", "reset": "new"}


def parse(event: Inbound) -> Invocation | None:
    """`!word` is always a command. `/word`, or a slash command's first word, is one only if it fits the table."""
    text = "help" if event.slash and not event.text else event.text
    return None if event.from_bot else _parse(text, slash=event.slash)


def is_command(text: str) -> bool:
    return bool((typed := _parse(text, slash=False)) and (typed.known or typed.near))


def intent(event: ChannelEvent) -> Intent:
    match event:
        case Decision():
            return Intent.DENY if event.choice == "deny" else Intent.APPROVE
        case MessageDeletion():
            return Intent.STOP
        case Inbound() if typed := parse(event):
            return typed.command.intent
    return Intent.TEXT


def _parse(text: str, *, slash: bool) -> Invocation | None:
    # A command that is copied from one of the bot's own messages comes in backticks.
    match = _TYPED.fullmatch(re.sub(r"\A`([!/][^`]*)`", r"\1", text))
    if not (match and (match[1] or slash)):
        return _sign_in_code(text)
    prefix, name, argument = match[1], match[2].lower(), (match[3] or "").strip()
    if not (command := COMMANDS.get(name)):
        return _sign_in_code(text) or _slip(prefix, name, argument)
    if command.fits(argument) or (command.intent.urgent and prefix in ("!", "! ", "/")):
        return Invocation(command, argument)
    # "/hand help me with this" is a question, and "/hand pause the rollout" is a request.
    if prefix != "!":
        return None
    mend = f"Write it as `!{command.usage}`." if command.takes else f"Send `!{name}` by itself, and then the rest."
    return _mistake(f"I did nothing, because `!{name}` can't take those words. {mend}", near=True)


def _sign_in_code(text: str) -> Invocation | None:
    """A short message with a sign-in code needs no command, and so never reaches the model.

    It is not `known`, so that a mistyped code can be corrected by an edit.
    """
    if len(text) > _LONGEST_WITH_A_CODE or text[:1].isspace() or not (code := confirmation.CODE_PATTERN.search(text)):
        return None
    return Invocation(Command("", "", confirm_sign_in), code[0], known=False, near=True)


def _slip(prefix: str, name: str, argument: str) -> Invocation | None:
    near = _OTHER_WORDS.get(name) or next(iter(get_close_matches(name, COMMANDS, n=1, cutoff=0.7)), None)
    if prefix != "!":
        meant = COMMANDS[near.partition(" ")[0]] if near else None
        # Any words would fit such a command, and "/hand how do I…" is no slip for "now".
        if not (meant and meant.fits(argument)) or (argument and meant.takes == _TEXT and prefix != "/"):
            return None
    advice = f"Did you mean `!{near}`?" if near else "`!help` lists them."
    return _mistake(f"`!{name[:40]}` is not a command. {advice}", near=bool(near))


def _mistake(told: str, *, near: bool) -> Invocation:
    return Invocation(Command("", "", lambda visit, _: visit.say(told)), "", known=False, near=near)
