"""The `!workflow` command, which lists, runs, cancels and resumes workflows, and their line in `!status`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches

from agent.util.formatting import escape_markdown, one_line
from bot.features.automation.runs.service import RunService
from bot.features.automation.workflows.engine import WorkflowRefusedError
from bot.inbound.actions.requests import ChatRequestService
from bot.inbound.ordering import EventNotReadyError
from bot.runtime.command_registry import Command, CommandRegistry, StatusSection
from bot.runtime.message_context import MessageContext
from channels.base import Inbound, MessageDeletion
from storage.queries import runs, sessions
from storage.records import Run, RunState

_USAGE = "`!workflow run NAME [INPUT]` runs one. In its thread there are `!workflow cancel` and `!workflow resume`."


def add_workflow_commands(registry: CommandRegistry, *, run_service: RunService, requests: ChatRequestService) -> None:
    registry.add_command(
        Command(
            position=310,
            usage="workflow [run NAME|cancel|resume]",
            summary="runs a workflow",
            run=WorkflowCommand(run_service, requests).run,
            argument_pattern=r"list|run(\s.+)?|(cancel|resume)(\s+\d{1,18})?",
        )
    )
    registry.add_status_section(StatusSection(position=300, lines=_status_lines))


def stop_runs_of_deleted_message(run_service: RunService, ctx: MessageContext, event: MessageDeletion) -> None:
    """Stop the workflows that a message has begun, once that message is deleted."""
    for run in runs.from_source(ctx.conn, ctx.thread.account, event.place, event.message):
        run_service.stop(ctx.conn, run, run.authors[0], ctx.now)


@dataclass(frozen=True)
class WorkflowCommand:
    """The `!workflow` command."""

    run_service: RunService
    requests: ChatRequestService

    def run(self, ctx: MessageContext, argument: str) -> None:
        verb, target, text, *_ = [*argument.split(maxsplit=2), "", "", ""]
        try:
            match verb.lower():
                case "run" if target:
                    self._start(ctx, target.strip("`"), text)
                case "cancel":
                    self._cancel(ctx, target)
                case "resume":
                    self._resume(ctx, target)
                case _:
                    self._list(ctx)
        except WorkflowRefusedError as refusal:
            ctx.reply(escape_markdown(str(refusal)))

    def _usable_names(self, ctx: MessageContext) -> list[str]:
        workflows = self.run_service.workflows.settings
        return [name for name, workflow in workflows.items() if ctx.directory.matches(ctx.person, workflow.users)]

    def _list(self, ctx: MessageContext) -> None:
        workflows = self.run_service.workflows.settings
        lines = []
        for name in self._usable_names(ctx):
            summary = workflows[name].description or workflows[name].steps[0].prompt
            lines.append(f"- `{name}` {escape_markdown(one_line(summary, 100))}")
        ctx.reply("\n".join([*lines, "", _USAGE]) if lines else "There is no workflow that you can run.")

    def _start(self, ctx: MessageContext, name: str, text: str) -> None:
        if name not in self.run_service.workflows.settings:
            nearest = get_close_matches(name, self._usable_names(ctx), n=1)
            advice = f"Did you mean `{nearest[0]}`?" if nearest else "`!workflow` lists them."
            ctx.reply(f"There is no workflow {escape_markdown(one_line(name, 64))}. {advice}")
            return
        self.run_service.check_workflow(name, text, ctx.person)
        if not self.requests.accept(ctx):
            return
        if isinstance(ctx.event, Inbound) and ctx.is_slash and not ctx.binding:
            # A slash command has no thread. The heading is posted first, and opens one.
            session = ctx.sessions.create_unbound(heading=f"**{escape_markdown(name)}**", handle=ctx.event.handle)
        else:
            session = ctx.sessions.lock_or_start()
        self.run_service.start_workflow(ctx.conn, session, name, replace(ctx.message, text=text))

    def _cancel(self, ctx: MessageContext, run_id: str) -> None:
        unfinished = [run for run in _runs_in_thread(ctx, run_id) if not run.ended_at]
        stopped = [self.run_service.stop(ctx.conn, run, ctx.person, ctx.now) for run in unfinished]
        if any(stopped):
            ctx.reply("Cancelled. `!workflow resume` goes on from the step that it was at.")
        else:
            ctx.reply("No workflow is running in this thread.")

    def _resume(self, ctx: MessageContext, run_id: str) -> None:
        halted = [run for run in _runs_in_thread(ctx, run_id) if run.state in (RunState.STOPPED, RunState.FAILED)]
        if not halted:
            ctx.reply("No workflow has stopped or failed in this thread.")
            return
        run = halted[-1]
        working = sessions.descendants(ctx.conn, run.session_id or "", at_work=True)
        if any(run.worker_id == child.id for child in working):
            raise EventNotReadyError  # The step that was stopped ends in a moment.
        if run.input_deleted:
            ctx.reply("The message that began it was deleted, so it can't go on.")
        elif run.session_id and self.requests.accept(ctx):
            sessions.lock(ctx.conn, run.session_id)
            sessions.change_family(ctx.conn, run.session_id, places=ctx.places)
            self.run_service.resume(ctx.conn, run, ctx.person, ctx.now)


def _runs_in_thread(ctx: MessageContext, run_id: str) -> list[Run]:
    """Return the thread's workflow runs, oldest first. If `run_id` is not empty, return only that run."""
    if not ctx.binding:
        return []
    top_sessions = [session for session in sessions.in_thread(ctx.conn, ctx.thread) if not session.parent_id]
    found = [run for session in top_sessions for run in runs.of_session(ctx.conn, session.id)]
    return sorted((run for run in found if run.workflows and run_id in ("", str(run.id))), key=lambda run: run.id)


def _status_lines(ctx: MessageContext) -> Iterator[str]:
    unfinished = runs.of_session(ctx.conn, ctx.binding.session_id, unfinished=True) if ctx.binding else []
    if names := [name for run in unfinished for name in run.workflows]:
        yield f"**Workflows under way:** {escape_markdown(', '.join(names))}"
