"""`ScheduleTools`: the tools with which the model lists, creates and changes jobs for a person."""

import secrets
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from agent.permissions.directory import UserDirectory
from agent.tools.base import CallPreview, ResultWithFacts, Tool, ToolError, TransactionContext
from agent.tools.decorator import tool
from agent.util.durations import Seconds
from agent.util.formatting import code_block, escape_markdown, paragraphs
from agent.util.time_zones import time_zone_of
from bot.features.automation.jobs import store
from bot.features.automation.jobs.finder import JobFinder
from bot.features.automation.jobs.schedule import MAX_INTERVAL_SECONDS
from bot.features.automation.jobs.service import JobService, load_spec
from bot.features.automation.settings import AutomationSettings, JobSpec
from storage.queries import audit
from storage.records import AuditEvent, Job, Person, ResultFacts

CHAT_JOB_RETRIES = 2
_DELAY: TypeAdapter[float] = TypeAdapter(Annotated[Seconds, Field(le=MAX_INTERVAL_SECONDS)])

CronArgument = Annotated[str, Field(description="Such as 0 9 * * mon-fri")]
AtArgument = Annotated[str, Field(description="Once, at a local time such as 2030-01-31T09:00")]
AfterArgument = Annotated[str, Field(description="Once, after such as 20m or 1h30m")]
TimezoneArgument = Annotated[str, Field(description="Leave it out for the person's own.")]


@dataclass(frozen=True)
class _JobPlan:
    """What a call of `schedule` would store. The approval prompt and the call itself are both made from it."""

    spec: JobSpec
    next_at: float | None
    existing: Job | None = None
    """The job that the call changes, or None if it creates a job."""

    def describe_next_run(self) -> str:
        if self.existing and self.existing.paused:
            return "but paused until someone resumes it"
        if not self.next_at:
            return "not again"
        return f"{'next' if self.existing else 'first'} on {self.spec.format_local(self.next_at)}"


@dataclass(frozen=True)
class ScheduleTools:
    """Provides the tools `list_jobs` and `schedule`. The tool `remind` also creates its jobs through this class."""

    jobs: JobService
    directory: UserDirectory
    settings: AutomationSettings
    default_timezone: str
    """The time zone for people whose own is unknown."""

    def tools(self) -> list[Tool]:
        @tool(read_only=True, attended=True)
        def list_jobs(context: TransactionContext) -> str:
            """List the scheduled jobs and reminders here."""
            return self._finder(context).describe_all()

        @tool(read_only=False, attended=True, preview=self._preview)
        def schedule(
            context: TransactionContext,
            name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}(\.[0-9]+)?$")],
            prompt: Annotated[str, Field(description="The whole task. The job will not know this conversation.")] = "",
            cron: CronArgument = "",
            every: Annotated[str, Field(description="Such as 30m, 6h or 2d")] = "",
            at: AtArgument = "",
            after: AfterArgument = "",
            timezone: TimezoneArgument = "",
        ) -> ResultWithFacts:
            """Schedule a job that posts here. Give a prompt, and one of cron, every, at and after.
            To change or move a job or a reminder, give its name from list_jobs and only what changes."""
            plan = self._plan(context, name, prompt, timezone, cron=cron, every=every, at=at, after=after)
            when = f"{plan.spec.in_words()}, {plan.describe_next_run()}"
            if plan.existing:
                self._update_job(context, plan.existing, plan)
                text = f"Changed {plan.existing.name}: {when}."
                return ResultWithFacts(text, ResultFacts(names=(plan.existing.name,)))
            full_name = self.create_job(context, name, plan.spec, first_at=plan.next_at, authors=context.turn.authors)
            text = f"Scheduled as {full_name}: {when}. People list, pause and delete jobs with the command !jobs."
            return ResultWithFacts(text, ResultFacts(names=(full_name,)))

        return [list_jobs, schedule]

    def plan_new_job(
        self, context: TransactionContext, owner: Person, work: dict[str, Any], timing: dict[str, str], timezone: str
    ) -> tuple[JobSpec, float]:
        """Return the spec of a new job that posts here, and its first time. `work` holds fields of `JobSpec`."""
        session = context.writer.session
        if session.private_to or session.account.startswith("terminal"):
            raise ToolError("I could not post here later. Ask in a DM, in the web chat or in one of my channels.")
        self._check_quota(context, owner, is_reminder="post" in work)
        fields = {
            "timezone": timezone or time_zone_of(owner, self.default_timezone).key,
            "deliver_to": session.places[0],
            "runs_per_day": self.settings.chat_runs_per_day,
        }
        spec = _validate_spec(fields | work | _timing_fields(timing, context.writer.now))
        return spec, _require_next_time(spec, context.writer.now)

    def create_job(
        self,
        context: TransactionContext,
        name: str,
        spec: JobSpec,
        *,
        first_at: float | None,
        authors: tuple[Person, ...],
        session_id: str = "",
    ) -> str:
        """Store a new job and return its full name, such as "digest.1234". A reminder has a `session_id`.

        The dot keeps the name apart from those of the config's jobs, which rules can name.
        """
        conn = context.writer.conn
        while True:
            full_name = f"{name.lower()}.{1000 + secrets.randbelow(9000)}"
            if not store.get(conn, full_name):
                break
        job = Job(
            name=full_name,
            settings=spec.to_stored_json(),
            next_at=first_at,
            authors=authors,
            account=context.writer.session.account,
            session_id=session_id,
        )
        self.jobs.add(conn, job)
        return full_name

    def _finder(self, context: TransactionContext) -> JobFinder:
        return JobFinder(self.jobs, self.directory, context)

    def _plan(self, context: TransactionContext, name: str, prompt: str, timezone: str, **timing: str) -> _JobPlan:
        prompt = prompt if prompt.strip() else ""
        if existing := self._finder(context).lock_job_to_change(name, prompt):
            return self._plan_change(context, existing, prompt, timezone, timing)
        work = {"prompt": prompt, "agent": context.writer.session.agent, "retries": CHAT_JOB_RETRIES}
        return _JobPlan(*self.plan_new_job(context, context.turn.requester, work, timing, timezone))

    def _plan_change(
        self, context: TransactionContext, job: Job, prompt: str, timezone: str, timing: dict[str, str]
    ) -> _JobPlan:
        now = context.writer.now
        old_spec = load_spec(job)
        if old_spec.post and prompt not in ("", old_spec.post):
            raise ToolError("Only a reminder's time can be changed. For another text, set a new reminder.")
        changes = {"timezone": timezone or old_spec.timezone, "prompt": old_spec.prompt and (prompt or old_spec.prompt)}
        if any(timing.values()):
            changes |= dict.fromkeys(("cron", "every", "at")) | _timing_fields(timing, now)
        spec = _validate_spec(old_spec.model_dump() | changes)
        if spec == old_spec:
            raise ToolError(f"{job.name} is like that already. Give what should change.")
        if spec.timing == old_spec.timing:
            return _JobPlan(spec, job.next_at, job)
        if job.next_at is None:  # The job had ended, and would count again.
            self._check_quota(context, job.authors[0], is_reminder=bool(old_spec.post))
        return _JobPlan(spec, _require_next_time(spec, now), job)

    def _preview(self, context: TransactionContext, **arguments: Any) -> CallPreview:
        """Describe a call of `schedule` for its approval prompt."""
        plan = self._plan(context, **arguments)
        spec = plan.spec
        job = plan.existing
        when = f"**{escape_markdown(spec.in_words())}**, {plan.describe_next_run()}."
        if not job:
            rights = f"{escape_markdown(context.turn.requester.name)}'s rights"
            lead = f"{when} The job {escape_markdown(arguments['name'])} posts here, with {rights}. Its task:"
            return CallPreview(paragraphs(lead, code_block(spec.prompt or "")), tuple(arguments))

        old_spec = load_spec(job)
        where = "here" if self._finder(context).posts_here(job) else "elsewhere"
        old_timing = f" Until now: {escape_markdown(old_spec.in_words())}." if spec.timing != old_spec.timing else ""
        lead = f"Changes {escape_markdown(job.authors[0].name)}'s job `{job.name}`, which posts {where}:"
        parts = [f"{lead} {when}{old_timing} Its task:", code_block(spec.prompt or spec.post or "")]
        if spec.prompt != old_spec.prompt:
            parts += ["That replaces this task:", code_block(old_spec.prompt or "")]
        return CallPreview(paragraphs(*parts), tuple(arguments), basis=f"{job.name} {job.settings}")

    def _update_job(self, context: TransactionContext, job: Job, plan: _JobPlan) -> None:
        """Store a change. Whoever rewrites the task joins its authors, so it never has more rights than they have."""
        writer = context.writer
        authors = job.authors
        if plan.spec.prompt != load_spec(job).prompt:
            known = {self.directory.person_key(author) for author in job.authors}
            authors += tuple(
                author for author in context.turn.authors if self.directory.person_key(author) not in known
            )
        changed = replace(job, settings=plan.spec.to_stored_json(), next_at=plan.next_at, authors=authors)
        self.jobs.update(writer.conn, changed)
        event = AuditEvent(
            at=writer.now,
            what="job change",
            person=context.turn.requester,
            account=writer.session.account,
            place=writer.session.place,
            detail=job.name,
        )
        audit.add(writer.conn, event)

    def _check_quota(self, context: TransactionContext, owner: Person, *, is_reminder: bool) -> None:
        """Raise `ToolError` if the owner has as many active jobs, or reminders, as a person may have."""
        limit = self.settings.reminders_per_person if is_reminder else self.settings.jobs_per_person
        owner_key = self.directory.person_key(owner)
        owned = [
            job
            for job in store.list_all(context.writer.conn)
            if job.authors and self.directory.person_key(job.authors[0]) == owner_key
        ]
        active_count = sum(job.next_at is not None and bool(job.session_id) == is_reminder for job in owned)
        if active_count >= limit:
            kind = "reminders" if is_reminder else "jobs"
            raise ToolError(f"{owner.name} may have {limit} {kind}, and has no room for another. !jobs deletes one.")


def _timing_fields(timing: dict[str, str], now: float) -> dict[str, Any]:
    """Return the one timing argument that a call gives, as a field of `JobSpec`. `after` becomes `at`."""
    given: dict[str, Any] = {key: value for key, value in timing.items() if value}
    if len(given) != 1:
        *others, last = timing
        raise ToolError(f"Give exactly one of {', '.join(others)} and {last}.")
    try:
        if after := given.pop("after", ""):
            given["at"] = datetime.fromtimestamp(now + _DELAY.validate_python(after), UTC)
    except ValidationError as error:
        raise _as_tool_error(error) from None
    return given


def _validate_spec(fields: dict[str, Any]) -> JobSpec:
    try:
        return JobSpec.model_validate(fields)
    except ValidationError as error:
        raise _as_tool_error(error) from None


def _as_tool_error(error: ValidationError) -> ToolError:
    return ToolError("; ".join(detail["msg"].removeprefix("Value error, ") for detail in error.errors()))


def _require_next_time(spec: JobSpec, now: float) -> float:
    next_at = spec.next_after(now)
    if next_at is None:
        raise ToolError(f"That time has passed. It is now {spec.format_local(now)} in {spec.timezone}.")
    return next_at
