"""The tools with which a person lists, makes and changes jobs from chat."""

import secrets
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from agent.duration import Seconds
from agent.permissions.directory import Directory
from agent.tools.contract import Desk, Preview, Tool, ToolError
from agent.tools.function import tool
from agent.wording import escape, fenced, paragraphs
from bot.automation.chat_jobs import ChatJobs
from bot.automation.jobs import Jobs, spec_of
from bot.automation.schedule import LONGEST_INTERVAL, zone_of
from bot.automation.settings import AutomationSettings, JobSpec
from storage import audit, jobs
from storage.records import Deed, Job, Person

RETRIES = 2
_DELAY: TypeAdapter[float] = TypeAdapter(Annotated[Seconds, Field(le=LONGEST_INTERVAL)])


Cron = Annotated[str, Field(description="Such as 0 9 * * mon-fri")]
At = Annotated[str, Field(description="Once, at a local time such as 2030-01-31T09:00")]
After = Annotated[str, Field(description="Once, after such as 20m or 1h30m")]
Timezone = Annotated[str, Field(description="Leave it out for the person's own.")]


@dataclass(frozen=True)
class _Plan:
    """What a call of `schedule` would store."""

    spec: JobSpec
    next_at: float | None
    old: Job | None = None
    """The job that the call changes, if it makes no new job."""

    @property
    def next_time(self) -> str:
        if self.old and self.old.paused:
            return "but paused until someone resumes it"
        return f"{'next' if self.old else 'first'} on {self.spec.local(self.next_at)}" if self.next_at else "not again"


@dataclass(frozen=True)
class Scheduling:
    jobs: Jobs
    directory: Directory
    settings: AutomationSettings
    timezone: str
    """For people whose own is unknown."""

    def tools(self) -> list[Tool]:
        @tool(read_only=True, attended=True)
        def list_jobs(desk: Desk) -> str:
            """List the scheduled jobs and reminders here."""
            return ChatJobs(self.jobs, self.directory, desk).listing()

        @tool(read_only=False, attended=True, preview=self._preview)
        def schedule(
            desk: Desk,
            name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}(\.[0-9]+)?$")],
            prompt: Annotated[str, Field(description="The whole task. The job will not know this conversation.")] = "",
            cron: Cron = "",
            every: Annotated[str, Field(description="Such as 30m, 6h or 2d")] = "",
            at: At = "",
            after: After = "",
            timezone: Timezone = "",
        ) -> str:
            """Schedule a job that posts here. Give a prompt, and one of cron, every, at and after.
            To change or move a job or a reminder, give its name from list_jobs and only what changes."""
            plan = self._plan(desk, name, prompt, timezone, cron=cron, every=every, at=at, after=after)
            if plan.old:
                self._change(desk, plan.old, plan)
                return f"Changed {plan.old.name}: {plan.spec.in_words()}, {plan.next_time}."
            return (
                f"Scheduled as {self.store(desk, name, plan.spec, plan.next_at, desk.turn.authors)}: "
                f"{plan.spec.in_words()}, {plan.next_time}. People list, pause and delete jobs with the command !jobs."
            )

        return [list_jobs, schedule]

    def planned(
        self, desk: Desk, owner: Person, work: dict[str, Any], timing: dict[str, str], timezone: str
    ) -> tuple[JobSpec, float]:
        """A new job, and its first time."""
        session = desk.outlet.session
        if session.private_to or session.account.startswith("terminal"):
            raise ToolError("I could not post here later. Ask in a DM, in the web chat or in one of my channels.")
        self._check_room(desk, owner, reminder="post" in work)
        fields = {
            "timezone": timezone or zone_of(owner, self.timezone).key,
            "deliver_to": session.places[0],
            "runs_per_day": self.settings.chat_runs_per_day,
        }
        job = _validated(fields | work | _timing_fields(timing, desk.outlet.now))
        return job, _next_time(job, desk.outlet.now)

    def _plan(self, desk: Desk, name: str, prompt: str, timezone: str, **timing: str) -> _Plan:
        prompt, now = prompt if prompt.strip() else "", desk.outlet.now
        if not (old := ChatJobs(self.jobs, self.directory, desk).to_change(name, prompt)):
            work = {"prompt": prompt, "agent": desk.outlet.session.agent, "retries": RETRIES}
            return _Plan(*self.planned(desk, desk.turn.requester, work, timing, timezone))

        before = spec_of(old)
        if before.post and prompt not in ("", before.post):
            raise ToolError("Only a reminder's time can be changed. For another text, set a new reminder.")
        changes = {"timezone": timezone or before.timezone, "prompt": before.prompt and (prompt or before.prompt)}
        if any(timing.values()):
            changes |= dict.fromkeys(("cron", "every", "at")) | _timing_fields(timing, now)
        spec = _validated(before.model_dump() | changes)
        if spec == before:
            raise ToolError(f"{old.name} is like that already. Give what should change.")
        if spec.timing == before.timing:
            return _Plan(spec, old.next_at, old)
        if old.next_at is None:
            self._check_room(desk, old.authors[0], reminder=bool(before.post))
        return _Plan(spec, _next_time(spec, now), old)

    def _preview(self, desk: Desk, **asked: Any) -> Preview:
        plan = self._plan(desk, **asked)
        spec, old = plan.spec, plan.old
        when = f"**{escape(spec.in_words())}**, {plan.next_time}."
        if not old:
            rights = f"{escape(desk.turn.requester.name)}'s rights"
            lead = f"{when} The job {escape(asked['name'])} posts here, with {rights}. Its task:"
            return Preview(paragraphs(lead, fenced(spec.prompt or "")), tuple(asked))

        before, here = spec_of(old), ChatJobs(self.jobs, self.directory, desk).posts_here(old)
        was = f" Until now: {escape(before.in_words())}." if spec.timing != before.timing else ""
        lead = (
            f"Changes {escape(old.authors[0].name)}'s job `{old.name}`, which posts {'here' if here else 'elsewhere'}:"
        )
        parts = [f"{lead} {when}{was} Its task:", fenced(spec.prompt or spec.post or "")]
        if spec.prompt != before.prompt:
            parts += ["That replaces this task:", fenced(before.prompt or "")]
        return Preview(paragraphs(*parts), tuple(asked), basis=f"{old.name} {old.settings}")

    def _change(self, desk: Desk, old: Job, plan: _Plan) -> None:
        """Whoever rewrites the task becomes one of its authors, so the task never has more rights than they have."""
        outlet, writers = desk.outlet, desk.turn.authors if plan.spec.prompt != spec_of(old).prompt else ()
        known = {self.directory.key(each) for each in old.authors}
        authors = (*old.authors, *(each for each in writers if self.directory.key(each) not in known))
        written = plan.spec.model_dump_json(exclude_defaults=True)
        self.jobs.change(outlet.conn, replace(old, settings=written, next_at=plan.next_at, authors=authors))
        where = (outlet.session.account, outlet.session.place)
        audit.add(outlet.conn, Deed(outlet.now, "job change", desk.turn.requester, *where, detail=old.name))

    def store(
        self,
        desk: Desk,
        name: str,
        job: JobSpec,
        first: float | None,
        authors: tuple[Person, ...],
        session_id: str = "",
    ) -> str:
        """Gives the name that it has got. The dot keeps that apart from the config's jobs, which rules can name."""
        while jobs.get(desk.outlet.conn, stored_as := f"{name.lower()}.{1000 + secrets.randbelow(9000)}"):
            pass
        written, account = job.model_dump_json(exclude_defaults=True), desk.outlet.session.account
        self.jobs.add(desk.outlet.conn, Job(stored_as, written, first, False, authors, account, session_id))
        return stored_as

    def _check_room(self, desk: Desk, owner: Person, *, reminder: bool) -> None:
        alike = (job for job in jobs.every(desk.outlet.conn) if job.authors and bool(job.session_id) == reminder)
        key, settings = self.directory.key, self.settings
        most, kind = (settings.reminders_per_person, "reminders") if reminder else (settings.jobs_per_person, "jobs")
        if sum(job.next_at is not None and key(job.authors[0]) == key(owner) for job in alike) >= most:
            raise ToolError(f"{owner.name} may have {most} {kind}, and has no room for another. !jobs deletes one.")


def _timing_fields(timing: dict[str, str], now: float) -> dict[str, Any]:
    """The one kind of timing that a call gives, as a field of `JobSpec`."""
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


def _validated(fields: dict[str, Any]) -> JobSpec:
    try:
        return JobSpec.model_validate(fields)
    except ValidationError as error:
        raise _as_tool_error(error) from None


def _as_tool_error(error: ValidationError) -> ToolError:
    return ToolError("; ".join(each["msg"].removeprefix("Value error, ") for each in error.errors()))


def _next_time(job: JobSpec, now: float) -> float:
    if (first := job.next_after(now)) is None:
        raise ToolError(f"That time has passed. It is now {job.local(now)} in {job.timezone}.")
    return first
