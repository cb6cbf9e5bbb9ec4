"""The tool with which a person makes a job from chat."""

import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from agent.duration import Seconds
from agent.permissions.directory import Directory
from agent.tools.contract import Desk, Preview, Tool, ToolError
from agent.tools.function import tool
from agent.wording import escape
from bot.automation.jobs import Jobs
from bot.automation.schedule import LONGEST_INTERVAL, is_zone
from bot.automation.settings import AutomationSettings, JobSpec, Words
from storage import jobs
from storage.records import Job

RETRIES = 2
_DELAY: TypeAdapter[float] = TypeAdapter(Annotated[Seconds, Field(le=LONGEST_INTERVAL)])


@dataclass(frozen=True)
class Scheduling:
    jobs: Jobs
    directory: Directory
    settings: AutomationSettings
    timezone: str
    """For people whose own is unknown."""

    def tool(self) -> Tool:
        def preview(desk: Desk, name: str, **asked: Any) -> Preview:
            job, first = self._planned(desk, **asked)
            return Preview(
                f"**{escape(job.in_words())}**, first on {job.local(first)}. "
                f"It posts here, and has {escape(desk.turn.requester.name)}'s rights."
            )

        @tool(read_only=False, attended=True, preview=preview)
        def schedule(
            desk: Desk,
            name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$")],
            prompt: Annotated[Words, Field(description="The whole task. The job will not know this conversation.")],
            cron: Annotated[str, Field(description="Such as 0 9 * * mon-fri")] = "",
            every: Annotated[str, Field(description="Such as 30m, 6h or 2d")] = "",
            at: Annotated[str, Field(description="Once, at a local time such as 2030-01-31T09:00")] = "",
            after: Annotated[str, Field(description="Once, after such as 20m")] = "",
            timezone: Annotated[str, Field(description="Leave it out for the person's own.")] = "",
        ) -> str:
            """Schedule a job that posts here. Give one of cron, every, at and after."""
            job, first = self._planned(desk, prompt, cron, every, at, after, timezone)
            conn = desk.outlet.conn
            # The dot keeps it apart from the config's jobs, which rules can name.
            while jobs.get(conn, stored_as := f"{name.lower()}.{1000 + secrets.randbelow(9000)}"):
                pass
            written = job.model_dump_json(exclude_defaults=True)
            self.jobs.add(conn, Job(stored_as, written, first, False, desk.turn.authors, desk.outlet.session.account))
            return (
                f"Scheduled as {stored_as}: {job.in_words()}, first on {job.local(first)}. "
                "People list, pause and delete jobs with the command !jobs."
            )

        return schedule

    def _planned(
        self, desk: Desk, prompt: str, cron: str, every: str, at: str, after: str, timezone: str
    ) -> tuple[JobSpec, float]:
        """The job, and its first time."""
        session, owner, now = desk.outlet.session, desk.turn.requester, desk.outlet.now
        if session.private_to or session.account.startswith("terminal"):
            raise ToolError("A job could not post here later. Ask in a DM, in the web chat or in one of my channels.")
        owned = [job for job in jobs.every(desk.outlet.conn) if job.authors and job.next_at is not None]
        if sum(self.directory.key(job.authors[0]) == self.directory.key(owner) for job in owned) >= (
            most := self.settings.jobs_per_person
        ):
            raise ToolError(f"{owner.name} may have {most} jobs, and has no room for another. !jobs deletes one.")
        if sum(map(bool, (cron, every, at, after))) != 1:
            raise ToolError("Give exactly one of cron, every, at and after.")
        try:
            moment = datetime.fromtimestamp(now + _DELAY.validate_python(after), UTC) if after else at
            given = {
                "prompt": prompt,
                "cron": cron,
                "every": every,
                "at": moment,
                "timezone": timezone or (owner.timezone if is_zone(owner.timezone) else self.timezone),
                "deliver_to": session.places[0],
                "agent": session.agent,
                "runs_per_day": self.settings.chat_runs_per_day,
                "retries": RETRIES,
            }
            job = JobSpec.model_validate({key: value for key, value in given.items() if value})
        except ValidationError as error:
            raise ToolError("; ".join(each["msg"].removeprefix("Value error, ") for each in error.errors())) from None
        if (first := job.next_after(now)) is None:
            raise ToolError(f"That time has passed. It is now {job.local(now)} in {job.timezone}.")
        return job, first
