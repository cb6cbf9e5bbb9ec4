"""`JobFinder`: the jobs that a turn may see, and which of them a tool call means."""

from dataclasses import dataclass

from agent.permissions.directory import UserDirectory
from agent.tools.base import ToolError, TransactionContext
from agent.util.formatting import one_line
from bot.features.automation.jobs import store
from bot.features.automation.jobs.controls import JobControls
from bot.features.automation.jobs.service import JobService, describe_next_run, load_spec, short_name
from storage.records import Job

_MAX_TASK_CHARS = 2000


@dataclass(frozen=True)
class JobFinder:
    """Lists and finds jobs for one call of the tools `list_jobs` and `schedule`.

    A turn sees the jobs that post in its place. In a DM it also sees the person's own jobs elsewhere.
    """

    jobs: JobService
    directory: UserDirectory
    context: TransactionContext

    def describe_all(self) -> str:
        return "\n".join(map(self._describe, self._visible_jobs())) or "No job posts here."

    def lock_job_to_change(self, name: str, prompt: str) -> Job | None:
        """Lock and return the job of this name, or return None if a new job is meant.

        Raises `ToolError` if the name is unclear, or if the requester may not change the job.
        """
        name = name.lower()
        visible = self._visible_jobs()
        found = [job for job in visible if job.name.lower() == name]
        if not found:
            found = [
                job for job in visible if short_name(job.name) == name and self._answers_to_short_name(job, prompt)
            ]
        if not found and prompt and "." not in name:
            return None
        if len(found) != 1:
            cause = f"Several jobs are named {name}" if found else f"There is no job {name} here"
            raise ToolError(
                f"{cause}. To change a job, give its whole name. A new job needs a prompt.\n{self.describe_all()}"
            )
        job = store.lock(self.context.writer.conn, found[0].name)
        if not job:
            raise ToolError(f"The job {found[0].name} has just been deleted.")
        if not job.authors:
            raise ToolError(
                f"{job.name} is in the config, where an operator can change it. A new job needs another name."
            )
        if not self._controls.may_manage(job):
            raise ToolError(
                f"Only {job.authors[0].name} or an admin can change {job.name}. A new job needs another name."
            )
        return job

    def posts_here(self, job: Job) -> bool:
        return load_spec(job).deliver_to in self.context.writer.session.places

    @property
    def _controls(self) -> JobControls:
        return JobControls(self.jobs, self.directory, self.context.turn.requester)

    def _visible_jobs(self) -> list[Job]:
        is_dm = self.context.writer.session.direct_with == self.context.turn.requester.id
        all_jobs = store.list_all(self.context.writer.conn)
        return [job for job in all_jobs if self.posts_here(job) or (is_dm and self._controls.owns(job))]

    def _answers_to_short_name(self, job: Job, prompt: str) -> bool:
        """Return whether the short name means this job, and not a new job of the same name.

        The name is free again once its job has ended. For a different task, it is also free in another place.
        """
        is_task_for_a_reminder = job.session_id and prompt
        if job.next_at is None or is_task_for_a_reminder:
            return False
        return self.posts_here(job) or prompt in ("", load_spec(job).prompt)

    def _describe(self, job: Job) -> str:
        spec = load_spec(job)
        timing = f"{spec.in_words()}, cron {spec.cron}" if spec.cron else spec.in_words()
        next_run = describe_next_run(job) or "has ended"
        owner = f"for {job.authors[0].name}" if job.authors else "in the config"
        where = "here" if self.posts_here(job) else "elsewhere"
        task = one_line(spec.prompt or spec.post or ", ".join(spec.workflows), _MAX_TASK_CHARS)
        return f"- {job.name} ({owner}, posts {where}): {timing}; {next_run}. {'Text' if spec.post else 'Task'}: {task}"
