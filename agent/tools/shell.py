"""The built-in tool that runs a command."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Annotated

from pydantic import Field

from agent.duration import spoken
from agent.permissions.resources import Guard, Resource, Use
from agent.projects.benches import Benches
from agent.projects.folder import Folder, normalised
from agent.sandbox.commands import by_parts, words
from agent.sandbox.contract import Backend, Running, Unavailable
from agent.sandbox.covers import NO_COVERS
from agent.sandbox.hiding import Hider, rules_on_files
from agent.sandbox.slots import CommandSlots
from agent.tools.contract import Caller, CutOff, Desk, Preview, Scope, Tool, ToolError
from agent.tools.function import tool
from agent.wording import escape, fenced, one_line, paragraphs

_SECONDS_TO_CLEAR_UP = 60
_MOST_WORDS = 500
"""How many words of a command are looked up as paths. A file that a later word names stays hidden."""
_HOW_TO_ASK = "To ask for approval to use one, write its path from the working folder in the command."


@dataclass(frozen=True)
class Shell:
    backend: Backend
    timeout: float


def shell_tool(benches: Benches, default: Shell, of_projects: Mapping[str, Shell], slots: CommandSlots) -> Tool:
    hider = Hider((benches.scratch, benches.worktrees))

    def preview(desk: Desk, command: str) -> Preview:
        session = desk.outlet.session
        where = f"For {benches.label(session)}, {of_projects.get(session.project, default).backend.description}"
        return Preview(f"{escape(where)}:\n\n{fenced(command, 'sh')}", ("command",), where)

    def opens(desk: Desk, command: str) -> list[Resource]:
        backend = of_projects.get(desk.outlet.session.project, default).backend
        unhidden = [] if backend.hides_files else _left_in_reach(backend, desk.guard)
        return [*unhidden, *_named_files(benches.at(desk), desk.guard, command)]

    longest = max(each.timeout for each in (default, *of_projects.values())) + _SECONDS_TO_CLEAR_UP

    @tool(
        read_only=False,
        opt_in=True,
        in_project=True,
        timeout=longest,
        preview=preview,
        opens=opens,
        scope=lambda desk, command: Scope("this command"),
        judged_as=by_parts,
        prepare=benches.prepare,
    )
    async def shell(caller: Caller, command: Annotated[str, Field(pattern=r"\S")]) -> str:
        """Run a shell command in your working folder. Nothing but that folder outlasts it."""
        if "\0" in command:
            raise ToolError("A command can't hold a NUL character.")
        chosen, report, covers = of_projects.get(caller.session.project, default), Running(), NO_COVERS
        with await _wait_for_slot(slots, caller):
            folder = await benches.of(caller)
            if chosen.backend.hides_files:
                with caller.unhurried():
                    hidden = await hider.plan(folder)
                covers = hidden.covers
                report.note(hidden.note(_HOW_TO_ASK))
            try:
                async with chosen.backend.running(command, folder.root, report, covers):
                    await asyncio.wait([report.ended], timeout=chosen.timeout)
                    report.end(f"it timed out after {spoken(chosen.timeout)}")
            except Unavailable as error:
                raise ToolError(f"The command was not run, because {error}.") from None
        return _result(report, chosen.backend)

    return shell


async def _wait_for_slot(slots: CommandSlots, caller: Caller) -> IO[bytes]:
    try:
        with caller.unhurried():
            return await slots.take()
    except OSError as error:
        raise ToolError(f"The command was not run, because the bot can't take a lock: {error.strerror}.") from None
    except asyncio.CancelledError:
        # The call ends here either way. A cancelled write would be recorded as having an unknown outcome.
        raise ToolError("The command was not run, because it was stopped while it waited for other commands.") from None


def _result(report: Running, backend: Backend) -> str:
    output = report.output.text
    match report.ended.result():
        case str(cause):
            raise CutOff(cause, paragraphs(output, *report.notes))
        case _ if not report.started:
            complaint = one_line(report.preamble.decode(errors="replace"), 500)
            raise ToolError(f"The command was not run, because it can't be started {backend.description}: {complaint}")
        # A failure is no error, for an error would mean that the command had no effect and may be repeated unasked.
        case _ if report.over_quota:
            lead = f"It failed, because {report.over_quota}. What it wrote is still there; delete what is not needed."
        case 0:
            lead = "" if output else "It printed nothing."
        case status:
            lead = f"It failed with status {status}."
    return paragraphs(lead, output, *report.notes)


def _named_files(folder: Folder, guard: Guard, command: str) -> Iterator[Resource]:
    """The restricted files that the command names. A file that may never be changed stays read-only, and is no bar."""
    for word in words(command)[:_MOST_WORDS]:
        with suppress(ToolError), Folder(folder.root).opened(word):
            for read in folder.resources(word):
                write = Resource(Use.WRITE, read.name)
                if guard.holds(read):
                    yield read
                if (holds := guard.holds(write)) and not any(each.denies for each in holds):
                    yield write


def _left_in_reach(backend: Backend, guard: Guard) -> list[Resource]:
    """Where no file can be hidden, any command may use any file. So each rule on files decides every command."""
    rules = list(rules_on_files(guard))
    if any(clause.rule in guard.denying for _, clause in rules):
        raise ToolError(
            f"The command was not run, because a rule denies some files, and no file can be hidden from a command that "
            f"runs {backend.description}. An operator can set shell.backend to bubblewrap or container."
        )
    return [Resource(use, normalised(glob)) for use, clause in rules for glob in clause.globs or ("*",)]
