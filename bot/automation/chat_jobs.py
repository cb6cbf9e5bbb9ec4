"""The jobs that a turn may see, and which of them a request means."""

from dataclasses import dataclass

from agent.permissions.directory import Directory
from agent.tools.contract import Desk, ToolError
from agent.wording import one_line
from bot.automation.job_controls import JobControls
from bot.automation.jobs import Jobs, spec_of
from storage import jobs
from storage.records import Job

_TASK_CHARS = 2000


@dataclass(frozen=True)
class ChatJobs:
    """A turn sees the jobs that post in its place. In a DM it also sees the person's own jobs elsewhere."""

    jobs: Jobs
    directory: Directory
    desk: Desk

    def listing(self) -> str:
        return "\n".join(map(self._line, self._visible())) or "No job posts here."

    def to_change(self, name: str, prompt: str) -> Job | None:
        """The job of this name, or None if a new job is meant. Raises `ToolError` if the job may not be changed."""
        visible, name = self._visible(), name.lower()
        found = [job for job in visible if job.name.lower() == name] or [
            job for job in visible if job.name.partition(".")[0] == name and self._goes_by_short_name(job, prompt)
        ]
        if not found and prompt and "." not in name:
            return None
        if len(found) != 1:
            cause = f"Several jobs are named {name}" if found else f"There is no job {name} here"
            raise ToolError(
                f"{cause}. To change a job, give its whole name. A new job needs a prompt.\n{self.listing()}"
            )
        if not (job := jobs.lock(self.desk.outlet.conn, found[0].name)):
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
        return spec_of(job).deliver_to in self.desk.outlet.session.places

    @property
    def _controls(self) -> JobControls:
        return JobControls(self.jobs, self.directory, self.desk.turn.requester)

    def _visible(self) -> list[Job]:
        in_dm = self.desk.outlet.session.direct_with == self.desk.turn.requester.id
        every = jobs.every(self.desk.outlet.conn)
        return [job for job in every if self.posts_here(job) or (in_dm and self._controls.owns(job))]

    def _goes_by_short_name(self, job: Job, prompt: str) -> bool:
        """A name is free again once its job has ended. With another task, it is also free in another place."""
        is_current = job.next_at is not None and not (job.session_id and prompt)
        return is_current and (self.posts_here(job) or prompt in ("", spec_of(job).prompt))

    def _line(self, job: Job) -> str:
        spec = spec_of(job)
        timing = f"{spec.in_words()}, cron {spec.cron}" if spec.cron else spec.in_words()
        when = "paused" if job.paused else f"next on {spec.local(job.next_at)}" if job.next_at else "has ended"
        owner = f"for {job.authors[0].name}" if job.authors else "in the config"
        where = "here" if self.posts_here(job) else "elsewhere"
        task = one_line(spec.prompt or spec.post or ", ".join(spec.workflows), _TASK_CHARS)
        return f"- {job.name} ({owner}, posts {where}): {timing}; {when}. {'Text' if spec.post else 'Task'}: {task}"
