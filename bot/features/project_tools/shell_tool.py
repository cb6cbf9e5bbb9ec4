"""The `shell` tool, which runs a command in the session's working folder."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import IO, Annotated

from pydantic import Field

from agent.matching.resources import GuardedResource, ResourceGuard, ResourceUse
from agent.projects.workdir_manager import WorkdirManager
from agent.sandbox.base import CommandReport, CommandStartError, ShellBackend
from agent.sandbox.command_line import possible_paths, with_split_command
from agent.sandbox.command_slots import CommandSlots
from agent.sandbox.confined_folder import ConfinedFolder, normalise_path
from agent.sandbox.mask_planner import MaskPlanner, restricting_clauses
from agent.sandbox.masks import NO_MASKS
from agent.tools.base import ApprovalScope, Caller, CallPreview, CutOff, Tool, ToolError, TransactionContext
from agent.tools.decorator import tool
from agent.util.durations import format_duration
from agent.util.formatting import code_block, escape_markdown, one_line, paragraphs
from bot.features.project_tools.shell_backends import ConfiguredShell
from storage.records import Session

_CLEANUP_SECONDS = 60
_MAX_PATH_WORDS = 500
"""How many words of a command are looked up as paths. A file that a later word names stays hidden."""
_HOW_TO_ASK = "To ask for approval to use one, write its path from the working folder in the command."


def shell_tool(
    workdirs: WorkdirManager, default: ConfiguredShell, by_project: Mapping[str, ConfiguredShell], slots: CommandSlots
) -> Tool:
    """Build the tool. `default` is the shell of sessions whose project is not in `by_project`."""
    planner = MaskPlanner(workdirs.own_folders)

    def shell_of(session: Session) -> ConfiguredShell:
        return by_project.get(session.project, default)

    def backend_of(session: Session) -> ShellBackend:
        return shell_of(session).backend(workdirs.git_mounts(session.project))

    def preview(context: TransactionContext, command: str) -> CallPreview:
        session = context.writer.session
        where = f"For {workdirs.describe(session)}, {backend_of(session).description}"
        return CallPreview(f"{escape_markdown(where)}:\n\n{code_block(command, 'sh')}", ("command",), where)

    def opens(context: TransactionContext, command: str) -> list[GuardedResource]:
        backend = backend_of(context.writer.session)
        unmaskable = [] if backend.hides_files else _unmaskable_resources(backend, context.guard)
        return [*unmaskable, *_named_files(workdirs.open_for_preview(context), context.guard, command)]

    longest_timeout = max(configured.settings.timeout for configured in (default, *by_project.values()))

    @tool(
        read_only=False,
        opt_in=True,
        in_project=True,
        timeout=longest_timeout + _CLEANUP_SECONDS,
        preview=preview,
        opens=opens,
        scope=lambda context, command: ApprovalScope("this command"),
        judged_as=with_split_command,
        prepare=workdirs.prepare_worktree,
    )
    async def shell(caller: Caller, command: Annotated[str, Field(pattern=r"\S")]) -> str:
        """Run a shell command in your working folder. Nothing but that folder outlasts it."""
        if "\0" in command:
            raise ToolError("A command can't hold a NUL character.")
        backend = backend_of(caller.session)
        timeout = shell_of(caller.session).settings.timeout
        report = CommandReport()
        masks = NO_MASKS
        with await _wait_for_slot(slots, caller):
            folder = await workdirs.open_for_call(caller)
            if backend.hides_files:
                with caller.unhurried():
                    plan = await planner.plan(folder)
                masks = plan.masks
                report.add_note(plan.note(_HOW_TO_ASK))
            try:
                async with backend.run(command, folder.root, report, masks):
                    await asyncio.wait([report.ended], timeout=timeout)
                    report.end(f"it timed out after {format_duration(timeout)}")
            except CommandStartError as error:
                raise ToolError(f"The command was not run, because {error}.") from None
        return _format_result(report, backend)

    return shell


async def _wait_for_slot(slots: CommandSlots, caller: Caller) -> IO[bytes]:
    try:
        with caller.unhurried():
            return await slots.acquire()
    except OSError as error:
        raise ToolError(f"The command was not run, because the bot can't take a lock: {error.strerror}.") from None
    except asyncio.CancelledError:
        # The call ends here either way. A cancelled write would be recorded as having an unknown outcome.
        raise ToolError("The command was not run, because it was stopped while it waited for other commands.") from None


def _format_result(report: CommandReport, backend: ShellBackend) -> str:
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


def _named_files(folder: ConfinedFolder, guard: ResourceGuard, command: str) -> Iterator[GuardedResource]:
    """Yield the restricted files that the command names, so that a person can approve their use.

    A denied write is left out: that file stays read-only, and does not block the command.
    """
    for word in possible_paths(command)[:_MAX_PATH_WORDS]:
        with suppress(ToolError), ConfinedFolder(folder.root).open(word):
            for read in folder.resources(word):
                write = GuardedResource(ResourceUse.WRITE, read.name)
                if guard.holds_on(read):
                    yield read
                holds = guard.holds_on(write)
                if holds and not any(hold.denies for hold in holds):
                    yield write


def _unmaskable_resources(backend: ShellBackend, guard: ResourceGuard) -> list[GuardedResource]:
    """Return everything that the rules on files cover, for a backend that can't hide files.

    There any command may use any file, so each rule on files decides every command.
    """
    rules = list(restricting_clauses(guard))
    if any(clause.rule in guard.denying for _, clause in rules):
        raise ToolError(
            f"The command was not run, because a rule denies some files, and no file can be hidden from a command that "
            f"runs {backend.description}. An operator can set shell.backend to bubblewrap or container."
        )
    return [GuardedResource(use, normalise_path(glob)) for use, clause in rules for glob in clause.globs or ("*",)]
