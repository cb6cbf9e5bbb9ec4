"""The API's operations on jobs.

The names and docstrings of the schemas and of the operations are part of the OpenAPI document. So the schemas are
described in comments.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass

from aiohttp import web
from sqlalchemy import Connection

from agent.permissions.directory import UserDirectory
from bot.config.accounts import WEB_ACCOUNT
from bot.features.automation.jobs import store
from bot.features.automation.jobs.controls import JobAction, JobControls, JobUnchangedError, owner_of
from bot.features.automation.jobs.service import JobService, job_origin, load_spec
from bot.web.api.operations import ApiContext, ApiOperation
from bot.web.api.schemas import ApiModel, NumberCursorQuery, Page, Time, make_page, slice_page
from bot.web.errors import json_error
from storage import records
from storage.reports import pagination, visible_sessions

_REFUSALS = {409: "The job is as it was."}


class Work(ApiModel):
    """What a job does, and where it posts."""

    prompt: str | None
    workflows: list[str]
    input: str
    post: str | None
    deliver_to: str | None


class Job(ApiModel):
    """A scheduled job or a reminder."""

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
    """One run of a job."""

    id: int
    state: records.RunState
    result: str | None
    """The answer, or why there is none. Null for someone else's job from chat, or a place that you can't read."""
    created_at: Time
    ended_at: Time | None


class Changed(ApiModel):
    """The response to an action on a job."""

    message: str
    """What was done, in Markdown."""


@dataclass(frozen=True)
class JobApi:
    """Lists and changes the jobs that the sender of an API request may manage."""

    jobs: JobService
    directory: UserDirectory

    def operations(self) -> list[ApiOperation]:
        return [
            ApiOperation("GET", "/jobs", self.list_jobs),
            ApiOperation("GET", "/jobs/{name}", self.get_job),
            ApiOperation("GET", "/jobs/{name}/runs", self.list_runs),
            ApiOperation("POST", "/jobs/{name}/run", self.run_job, refusals=_REFUSALS),
            ApiOperation("POST", "/jobs/{name}/pause", self.pause_job, refusals=_REFUSALS),
            ApiOperation("POST", "/jobs/{name}/resume", self.resume_job, refusals=_REFUSALS),
            ApiOperation("DELETE", "/jobs/{name}", self.delete_job, refusals=_REFUSALS),
        ]

    async def list_jobs(self, ctx: ApiContext, query: NumberCursorQuery) -> Page[Job]:
        """Your jobs by name, or for an admin everyone's."""
        controls = self._controls(ctx)
        jobs = await ctx.db.read(controls.list_managed)
        return slice_page([_to_schema(job, controls) for job in jobs], query)

    async def get_job(self, ctx: ApiContext, name: str) -> Job:
        """One job."""
        controls = self._controls(ctx)
        return _to_schema(await ctx.db.read(_require_managed_job, controls, name), controls)

    async def list_runs(self, ctx: ApiContext, name: str, query: NumberCursorQuery) -> Page[Run]:
        """A job's runs, the newest first."""
        controls = self._controls(ctx)
        job = await ctx.db.read(_require_managed_job, controls, name)
        stored = await ctx.db.read(pagination.runs_of, job_origin(job), query.limit + 1, query.number)
        readable_ids: Collection[int] = ()
        if controls.may_read(job):
            readable_ids = await ctx.db.read(visible_sessions.readable_runs, await ctx.full_scope(), stored)
        runs = [Run.model_validate(run) for run in stored]
        runs = [run if run.id in readable_ids else run.model_copy(update={"result": None}) for run in runs]
        return make_page(runs, query, lambda last: last.id)

    async def run_job(self, ctx: ApiContext, name: str) -> Changed:
        """Run a job now."""
        return await self._apply(ctx, name, "run")

    async def pause_job(self, ctx: ApiContext, name: str) -> Changed:
        """Pause a job. A run that is under way goes on."""
        return await self._apply(ctx, name, "pause")

    async def resume_job(self, ctx: ApiContext, name: str) -> Changed:
        """Let a paused job run again."""
        return await self._apply(ctx, name, "resume")

    async def delete_job(self, ctx: ApiContext, name: str) -> Changed:
        """Delete a job that was made in chat."""
        return await self._apply(ctx, name, "delete")

    async def _apply(self, ctx: ApiContext, name: str, action: JobAction) -> Changed:
        controls = self._controls(ctx)
        await ctx.db.read(_require_managed_job, controls, name)
        try:
            message = await ctx.db.write(controls.apply, name, action, (WEB_ACCOUNT, ctx.principal.place), time.time())
        except JobUnchangedError as error:
            raise json_error(web.HTTPConflict, "unchanged", str(error)) from None
        return Changed(message=message)

    def _controls(self, ctx: ApiContext) -> JobControls:
        return JobControls(self.jobs, self.directory, ctx.principal.person)


def _require_managed_job(conn: Connection, controls: JobControls, name: str) -> records.Job:
    job = store.get(conn, name)
    if not (job and controls.may_manage(job)):
        raise json_error(web.HTTPNotFound, "no_job", "There is no such job that you manage.")
    return job


def _to_schema(job: records.Job, controls: JobControls) -> Job:
    spec = load_spec(job)
    return Job(
        name=job.name,
        schedule=spec.in_words(),
        owner=owner_of(job),
        configured=not job.authors,
        paused=job.paused,
        next_at=job.next_at,
        work=Work.model_validate(spec) if controls.may_read(job) else None,
    )
