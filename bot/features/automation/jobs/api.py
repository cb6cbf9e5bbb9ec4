"""Shows and changes the jobs that the caller manages."""

import time

from aiohttp import web
from sqlalchemy import Connection

from bot.config.accounts import WEB_ACCOUNT
from bot.features.automation.jobs import store
from bot.features.automation.jobs.controls import JobAction, JobControls, JobUnchangedError, owner_of
from bot.features.automation.jobs.service import job_origin, load_spec
from bot.web.api.operations import ApiContext, ApiOperation
from bot.web.api.schemas import ApiModel, NumberCursorQuery, Page, Time, make_page, slice_page
from bot.web.errors import json_error
from storage import records
from storage.reports import pagination, visible_sessions


class Work(ApiModel):
    prompt: str | None
    workflows: list[str]
    input: str
    post: str | None
    deliver_to: str | None


class Job(ApiModel):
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


class Run(ApiModel):
    id: int
    state: records.RunState
    result: str | None
    """The answer, or why there is none. Null for someone else's job from chat, or a place that you can't read."""
    created_at: Time
    ended_at: Time | None


class Changed(ApiModel):
    message: str
    """What was done, in Markdown."""


def _controls(caller: ApiContext) -> JobControls:
    return caller.app.services.job_controls(caller.principal.person)


def _shown(job: records.Job, controls: JobControls) -> Job:
    wanted = load_spec(job)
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
    if not ((job := store.get(conn, name)) and controls.may_manage(job)):
        raise json_error(web.HTTPNotFound, "no_job", "There is no such job that you manage.")
    return job


async def list_jobs(caller: ApiContext, query: NumberCursorQuery) -> Page[Job]:
    """Your jobs by name, or for an admin everyone's."""
    controls = _controls(caller)
    return slice_page([_shown(job, controls) for job in await caller.app.db.read(controls.list_managed)], query)


async def get_job(caller: ApiContext, name: str) -> Job:
    """One job."""
    controls = _controls(caller)
    return _shown(await caller.app.db.read(_managed, controls, name), controls)


async def list_runs(caller: ApiContext, name: str, query: NumberCursorQuery) -> Page[Run]:
    """A job's runs, the newest first."""
    db, controls = caller.app.db, _controls(caller)
    job = await db.read(_managed, controls, name)
    found = await db.read(pagination.runs_of, job_origin(job), query.limit + 1, query.number)
    readable = (
        await db.read(visible_sessions.readable_runs, await caller.full_scope(), found)
        if controls.may_read(job)
        else ()
    )
    shown = [Run.model_validate(run).model_copy(update={} if run.id in readable else {"result": None}) for run in found]
    return make_page(shown, query, lambda last: last.id)


def _changing(verb: JobAction, method: str, path: str, summary: str) -> ApiOperation:
    async def change(caller: ApiContext, name: str) -> Changed:
        db, controls = caller.app.db, _controls(caller)
        await db.read(_managed, controls, name)
        try:
            return Changed(
                message=await db.write(controls.apply, name, verb, (WEB_ACCOUNT, caller.principal.place), time.time())
            )
        except JobUnchangedError as cause:
            raise json_error(web.HTTPConflict, "unchanged", str(cause)) from None

    change.__name__, change.__doc__ = f"{verb}_job", summary
    return ApiOperation(method, path, change, refusals={409: "The job is as it was."})


OPERATIONS = [
    ApiOperation("GET", "/jobs", list_jobs),
    ApiOperation("GET", "/jobs/{name}", get_job),
    ApiOperation("GET", "/jobs/{name}/runs", list_runs),
    _changing("run", "POST", "/jobs/{name}/run", "Run a job now."),
    _changing("pause", "POST", "/jobs/{name}/pause", "Pause a job. A run that is under way goes on."),
    _changing("resume", "POST", "/jobs/{name}/resume", "Let a paused job run again."),
    _changing("delete", "DELETE", "/jobs/{name}", "Delete a job that was made in chat."),
]
