"""`JobControls`: what one person may see of jobs and do to them."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection

from agent.permissions.directory import UserDirectory
from agent.util.formatting import escape_markdown
from bot.features.automation.jobs import store
from bot.features.automation.jobs.service import JobService, job_origin, load_spec
from storage.queries import audit, runs
from storage.records import AuditEvent, Job, Person

JobAction = Literal["run", "pause", "resume", "delete"]


class JobUnchangedError(Exception):
    """A job was left as it was. The message says why, in Markdown."""


@dataclass(frozen=True)
class JobControls:
    """Checks one person's rights to jobs, and applies their actions. Chat, the console and the API all use it."""

    jobs: JobService
    directory: UserDirectory
    person: Person

    def owns(self, job: Job) -> bool:
        return owner_of(job) in self.directory.identities(self.person.id)

    def may_manage(self, job: Job) -> bool:
        return self.owns(job) or self.directory.is_admin(self.person)

    def may_read(self, job: Job) -> bool:
        """Return whether the person may read the job's task and results.

        An admin may manage a job that someone made in a DM, but may not read it.
        """
        return self.owns(job) or not job.authors

    def list_managed(self, conn: Connection) -> list[Job]:
        return [job for job in store.list_all(conn) if self.may_manage(job)]

    def apply(self, conn: Connection, name: str, action: JobAction, where: tuple[str, str], now: float) -> str:
        """Run, pause, resume or delete a job, and return Markdown that says what was done.

        `where` is the account and the place of the request, for the audit trail.
        """
        job = store.lock(conn, name)
        if not (job and self.may_manage(job)):
            raise JobUnchangedError("There is no such job that you can change.")
        if action == "delete" and not job.authors:
            raise JobUnchangedError(f"`{name}` is in the config. Remove it there, or send `!jobs pause {name}`.")
        match action:
            case "run":
                message = self._run(conn, job, now)
            case "resume":
                message = self._resume(conn, job, now)
            case "pause":
                store.change(conn, name, paused=True)
                message = f"`{name}` is paused.{_current_run_note(conn, job)}"
            case "delete":
                store.remove(conn, name)
                message = f"`{name}` is deleted.{_current_run_note(conn, job)}"
        account, place = where
        event = AuditEvent(at=now, what=f"job {action}", person=self.person, account=account, place=place, detail=name)
        audit.add(conn, event)
        return message

    def _run(self, conn: Connection, job: Job, now: float) -> str:
        if obstacle := self.jobs.try_to_run(conn, job, now):
            raise JobUnchangedError(f"I can't run `{job.name}` now. {obstacle}")
        return f"`{job.name}` is running now."

    def _resume(self, conn: Connection, job: Job, now: float) -> str:
        spec = load_spec(job)
        next_at = self.jobs.resume(conn, job, now)
        when = f"runs next on {spec.format_local(max(next_at, now))} ({spec.timezone})" if next_at else "has run"
        return f"`{job.name}` {escape_markdown(when)}."


def owner_of(job: Job) -> str | None:
    """Return the id of the person who made the job in chat, or of the `owner` that the config gives it."""
    return job.authors[0].id if job.authors else load_spec(job).owner


def _current_run_note(conn: Connection, job: Job) -> str:
    return " Its current run goes on." if runs.count_unfinished(conn, job_origin(job)) else ""
