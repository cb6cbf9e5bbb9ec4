"""The `!jobs` command, which lists scheduled jobs, shows their runs, and runs, pauses, resumes or deletes them."""

from dataclasses import dataclass
from typing import cast

from agent.util.durations import format_duration
from agent.util.formatting import escape_markdown, one_line
from bot.features.automation.jobs import store
from bot.features.automation.jobs.controls import JobAction, JobControls, JobUnchangedError, owner_of
from bot.features.automation.jobs.service import JobService, describe_next_run, job_origin, load_spec, short_name
from bot.inbound.actions.requests import reply_if_paused
from bot.runtime.command_registry import Command, CommandRegistry
from bot.runtime.message_context import MessageContext
from storage.queries import runs
from storage.records import Job, Run, RunState

MAX_LISTED_JOBS = 40
MAX_LISTED_RUNS = 10
_USAGE = "`!jobs history NAME` shows a job's runs. There are also `run`, `pause`, `resume` and `delete`."


def add_job_commands(registry: CommandRegistry, *, job_service: JobService) -> None:
    registry.add_command(
        Command(
            position=300,
            usage="jobs [history|run|pause|resume|delete NAME]",
            summary="shows or changes jobs",
            run=JobsCommand(job_service).run,
            argument_pattern=r"list|(history|run|pause|resume|delete)(\s+\S+)?",
        )
    )


@dataclass(frozen=True)
class JobsCommand:
    """The `!jobs` command. The sender sees the jobs that they may manage, and those that post in this place."""

    job_service: JobService

    def run(self, ctx: MessageContext, argument: str) -> None:
        verb, name, *_ = [*argument.split(), "", ""]
        verb = verb.lower()
        controls = JobControls(self.job_service, ctx.directory, ctx.person)
        visible = [job for job in store.list_all(ctx.conn) if controls.may_manage(job) or _posts_here(ctx, job)]
        if verb in ("", "list"):
            _list_jobs(ctx, controls, visible)
            return
        job = _lock_named_job(ctx, visible, name.strip("`*"))
        if not job:
            return
        if verb == "history":
            ctx.reply(_describe_history(ctx, controls, job), visibility="private")
        elif not controls.may_manage(job):
            ctx.reply(f"Only {_describe_managers(job)} can {verb} `{job.name}`.", visibility="private")
        else:
            _change_job(ctx, controls, job, cast(JobAction, verb))


def _lock_named_job(ctx: MessageContext, visible: list[Job], name: str) -> Job | None:
    """Lock the job with this name, or else the only job whose name has it before a dot. Otherwise ask which."""
    exact = [job for job in visible if job.name == name]
    found = exact or [job for job in visible if short_name(job.name) == name]
    locked = store.lock(ctx.conn, found[0].name) if len(found) == 1 else None
    if not locked:
        names = ", ".join(f"`{job.name}`" for job in (found or visible)[:MAX_LISTED_JOBS])
        ctx.reply(f"Say which job: {names}." if names else "There is no job that you can see.", visibility="private")
    return locked


def _change_job(ctx: MessageContext, controls: JobControls, job: Job, verb: JobAction) -> None:
    try:
        confirmation = controls.apply(ctx.conn, job.name, verb, (ctx.thread.account, ctx.thread.place), ctx.now)
    except JobUnchangedError as error:
        ctx.reply(str(error), visibility="private")
        return
    if verb == "run":
        reply_if_paused(ctx)
    ctx.reply(confirmation)


def _describe_managers(job: Job) -> str:
    if job.authors:
        return f"{escape_markdown(job.authors[0].name)} or an admin"
    return "its owner or an admin" if owner_of(job) else "an admin"


def _list_jobs(ctx: MessageContext, controls: JobControls, visible: list[Job]) -> None:
    """The list is private, because a person's jobs may have been made in their DMs."""
    if not visible:
        advice = "There are no jobs that you can see. To make one, tell me: “every weekday at 9, …”."
        ctx.reply(advice, visibility="prefer_private")
        return
    lines = [_describe_job(ctx, controls, job) for job in visible[:MAX_LISTED_JOBS]]
    if len(visible) > MAX_LISTED_JOBS:
        lines.append(f"- and {len(visible) - MAX_LISTED_JOBS} more")
    ctx.reply("\n".join([*lines, "", _USAGE]), visibility="private")


def _describe_job(ctx: MessageContext, controls: JobControls, job: Job) -> str:
    spec = load_spec(job)
    next_run = describe_next_run(job) or "not again"
    owner = f", for {job.authors[0].name}" if job.authors else ""
    latest = runs.latest(ctx.conn, [job_origin(job)], 1)
    last_run = f" Last run: {latest[0].state}." if latest else ""
    text = spec.prompt or spec.post
    quote = f" “{one_line(text, 60)}”" if text and _may_read(ctx, controls, job) else ""
    return f"- `{job.name}` " + escape_markdown(f"{spec.in_words()}{owner}; {next_run}.{last_run}{quote}")


def _describe_history(ctx: MessageContext, controls: JobControls, job: Job) -> str:
    # As in the API, whoever only manages a job from someone's DM learns how its runs ended, and not why.
    may_read = _may_read(ctx, controls, job)

    def describe(run: Run) -> str:
        duration = f" in {format_duration(run.ended_at - run.created_at)}" if run.ended_at and run.asked else ""
        attempts = f", after {run.asked} attempts" if run.asked > 1 and not run.workflows else ""
        reason = f" {run.result}" if may_read and run.state not in (RunState.DONE, RunState.WORKING) else ""
        return f"- {load_spec(job).format_local(run.created_at)}: {run.state}{duration}{attempts}.{reason}".rstrip()

    lines = [describe(run) for run in runs.latest(ctx.conn, [job_origin(job)], MAX_LISTED_RUNS)]
    return "\n".join([f"The last runs of `{job.name}`:", "", *lines]) if lines else f"`{job.name}` has not run yet."


def _may_read(ctx: MessageContext, controls: JobControls, job: Job) -> bool:
    return controls.may_read(job) or _posts_here(ctx, job)


def _posts_here(ctx: MessageContext, job: Job) -> bool:
    return load_spec(job).deliver_to in ctx.places
