"""The `shell` tool, which runs a command in the session's working folder."""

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
from storage.records import Session

_CLEANUP_SECONDS = 60
_MAX_PATH_WORDS = 500
"""How many words of a command are looked up as paths. A file that a later word names stays hidden."""
_HOW_TO_ASK = "To ask for approval to use one, write its path from the working folder in the command."


@dataclass(frozen=True)
class Shell:
    """The backend and the time limit for the commands of one project."""

    backend: Backend
    timeout: float


def shell_tool(benches: Benches, default: Shell, by_project: Mapping[str, Shell], slots: CommandSlots) -> Tool:
    """Build the tool. `default` is the shell of sessions whose project is not in `by_project`."""
    planner = Hider((benches.scratch, benches.worktrees))

    def shell_of(session: Session) -> Shell:
        return by_project.get(session.project, default)

    def preview(desk: Desk, command: str) -> Preview:
        session = desk.outlet.session
        where = f"For {benches.label(session)}, {shell_of(session).backend.description}"
        return Preview(f"{escape(where)}:\n\n{fenced(command, 'sh')}", ("command",), where)

    def opens(desk: Desk, command: str) -> list[Resource]:
        backend = shell_of(desk.outlet.session).backend
        unmaskable = [] if backend.hides_files else _unmaskable_resources(backend, desk.guard)
        return [*unmaskable, *_named_files(benches.at(desk), desk.guard, command)]

    longest_timeout = max(configured.timeout for configured in (default, *by_project.values())) + _CLEANUP_SECONDS

    @tool(
        read_only=False,
        opt_in=True,
        in_project=True,
        timeout=longest_timeout,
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
        chosen = shell_of(caller.session)
        report = Running()
        masks = NO_COVERS
        with await _wait_for_slot(slots, caller):
            folder = await benches.of(caller)
            if chosen.backend.hides_files:
                with caller.unhurried():
                    plan = await planner.plan(folder)
                masks = plan.masks
                report.note(plan.note(_HOW_TO_ASK))
            try:
                async with chosen.backend.running(command, folder.root, report, masks):
                    await asyncio.wait([report.ended], timeout=chosen.timeout)
                    report.end(f"it timed out after {spoken(chosen.timeout)}")
            except Unavailable as error:
                raise ToolError(f"The command was not run, because {error}.") from None
        return _format_result(report, chosen.backend)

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


def _format_result(report: Running, backend: Backend) -> str:
    output = report.output.text
    match report.ended.result():
        case str(cause):
            raise CutOff(cause, paragraphs(output, *report.notes))
        case _ if not report.started:
            message = one_line(report.preamble.decode(errors="replace"), 500)
            raise ToolError(f"The command was not run, because it can't be started {backend.description}: {message}")
        # A failure is not a `ToolError`, which would mean that the command had no effect and may be repeated unasked.
        case _ if report.over_quota:
            lead = f"It failed, because {report.over_quota}. What it wrote is still there; delete what is not needed."
        case 0:
            lead = "" if output else "It printed nothing."
        case status:
            lead = f"It failed with status {status}."
    return paragraphs(lead, output, *report.notes)


def _named_files(folder: Folder, guard: Guard, command: str) -> Iterator[Resource]:
    """Yield the restricted files that the command names, so that a person can approve their use.

    A denied write is left out: that file stays read-only, and does not block the command.
    """
    for word in words(command)[:_MAX_PATH_WORDS]:
        with suppress(ToolError), Folder(folder.root).opened(word):
            for read in folder.resources(word):
                write = Resource(Use.WRITE, read.name)
                if guard.holds(read):
                    yield read
                holds = guard.holds(write)
                if holds and not any(hold.denies for hold in holds):
                    yield write


def _unmaskable_resources(backend: Backend, guard: Guard) -> list[Resource]:
    """Return everything that the rules on files cover, for a backend that can't hide files.

    There any command may use any file, so each rule on files decides every command.
    """
    rules = list(rules_on_files(guard))
    if any(clause.rule in guard.denying for _, clause in rules):
        raise ToolError(
            f"The command was not run, because a rule denies some files, and no file can be hidden from a command that "
            f"runs {backend.description}. An operator can set shell.backend to bubblewrap or container."
        )
    return [Resource(use, normalised(glob)) for use, clause in rules for glob in clause.globs or ("*",)]
