"""Shows and changes the jobs that the caller manages."""

import time

from aiohttp import web
from sqlalchemy import Connection

from bot.accounts import WEB
from bot.automation.job_controls import JobControls, Unchanged, Verb, owner_of
from bot.automation.jobs import origin_of, spec_of
from bot.http.api.operations import Caller, Operation
from bot.http.api.shapes import ByNumber, Page, Shape, Time, paged, sliced
from bot.http.errors import error
from storage import browsing, history, jobs, records


class Work(Shape):
    prompt: str | None
    workflows: list[str]
    input: str
    post: str | None
    deliver_to: str | None


class Job(Shape):
    name: str
    schedule: str
    """In words."""
    owner: str | None
    configured: bool
    """Whether it is from the config, and not from chat."""
    paused: bool
    next_at: Time | None
    work: Work | None
    """Null for a job that someone else made in chat."""


class Run(Shape):
    id: int
    state: records.RunState
    result: str | None
    """The answer, or why there is none. Null for someone else's job from chat, or a place that you can't read."""
    created_at: Time
    ended_at: Time | None


class Changed(Shape):
    message: str
    """What was done, in Markdown."""


def _controls(caller: Caller) -> JobControls:
    return caller.app.services.job_controls(caller.viewer.person)


def _shown(job: records.Job, controls: JobControls) -> Job:
    wanted = spec_of(job)
    return Job(
        name=job.name,
        schedule=wanted.in_words(),
        owner=owner_of(job),
        configured=not job.authors,
        paused=job.paused,
        next_at=job.next_at,
        work=Work.model_validate(wanted) if controls.may_read(job) else None,
    )


def _managed(conn: Connection, controls: JobControls, name: str) -> records.Job:
    if not ((job := jobs.get(conn, name)) and controls.may_manage(job)):
        raise error(web.HTTPNotFound, "no_job", "There is no such job that you manage.")
    return job


async def list_jobs(caller: Caller, query: ByNumber) -> Page[Job]:
    """Your jobs by name, or for an admin everyone's."""
    controls = _controls(caller)
    return sliced([_shown(job, controls) for job in await caller.app.db.read(controls.list_managed)], query)


async def get_job(caller: Caller, name: str) -> Job:
    """One job."""
    controls = _controls(caller)
    return _shown(await caller.app.db.read(_managed, controls, name), controls)


async def list_runs(caller: Caller, name: str, query: ByNumber) -> Page[Run]:
    """A job's runs, the newest first."""
    db, controls = caller.app.db, _controls(caller)
    job = await db.read(_managed, controls, name)
    found = await db.read(history.runs_of, origin_of(job), query.limit + 1, query.number)
    readable = (
        await db.read(browsing.readable_runs, await caller.sight_of_all(), found) if controls.may_read(job) else ()
    )
    shown = [Run.model_validate(run).model_copy(update={} if run.id in readable else {"result": None}) for run in found]
    return paged(shown, query, lambda last: last.id)


def _changing(verb: Verb, method: str, path: str, summary: str) -> Operation:
    async def change(caller: Caller, name: str) -> Changed:
        db, controls = caller.app.db, _controls(caller)
        await db.read(_managed, controls, name)
        try:
            return Changed(message=await db.write(controls.apply, name, verb, (WEB, caller.viewer.place), time.time()))
        except Unchanged as cause:
            raise error(web.HTTPConflict, "unchanged", str(cause)) from None

    change.__name__, change.__doc__ = f"{verb}_job", summary
    return Operation(method, path, change, refusals={409: "The job is as it was."})


OPERATIONS = [
    Operation("GET", "/jobs", list_jobs),
    Operation("GET", "/jobs/{name}", get_job),
    Operation("GET", "/jobs/{name}/runs", list_runs),
    _changing("run", "POST", "/jobs/{name}/run", "Run a job now."),
    _changing("pause", "POST", "/jobs/{name}/pause", "Pause a job. A run that is under way goes on."),
    _changing("resume", "POST", "/jobs/{name}/resume", "Let a paused job run again."),
    _changing("delete", "DELETE", "/jobs/{name}", "Delete a job that was made in chat."),
]
