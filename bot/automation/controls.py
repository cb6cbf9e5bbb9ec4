"""What people can do to runs from a thread: begin a workflow, stop what runs there, and resume it."""

from dataclasses import dataclass, replace

from sqlalchemy import Connection

from agent.steering import Steering
from agent.wording import escape
from bot.automation.errand import add_run
from bot.automation.jobs import Jobs
from bot.automation.runner import Errands
from bot.automation.workflows import Refused, Workflows
from storage import jobs, runs
from storage.records import File, Person, Run, RunState, Session


@dataclass(frozen=True)
class Controls:
    errands: Errands
    workflows: Workflows
    jobs: Jobs

    def check(self, name: str, text: str, person: Person) -> None:
        """Raises `Refused` if this could not be begun."""
        self.workflows.check(Run(0, "", "", 0, authors=(person,), workflows=(name,), input=text), name)

    def begin(
        self, conn: Connection, session: Session, name: str, text: str, files: tuple[File, ...], by: Person, now: float
    ) -> None:
        title = f"**{escape(name)}**, for {escape(by.name)}"
        fields = {"account": session.account, "session_id": session.id, "title": title, "authors": (by,)}
        run = add_run(conn, self.errands.dispatcher, f"workflow:{name}", now, workflows=(name,), input=text, **fields)
        self.workflows.begin(self.errands.lock(conn, run, now), files)

    def stop(self, conn: Connection, run: Run, by: Person, now: float) -> bool:
        """A workflow's step is stopped with it. False if the run had ended."""
        errand = self.errands.lock(conn, run, now)
        if errand.run.ended_at:
            return False
        errand.end(RunState.STOPPED, f"Stopped by {escape(by.name)}.")
        if errand.run.workflows:
            if errand.run.worker_id:
                Steering(errand.dispatcher).stop(conn, errand.run.worker_id, by)
            self.workflows.show(errand)
        return True

    def resume(self, conn: Connection, run: Run, by: Person, now: float) -> None:
        """Whoever resumes another's run joins its authors, so that they gain no right by it."""
        if run.kind == "job":
            jobs.lock(conn, run.name)
            if runs.count_unfinished(conn, run.origin):
                raise Refused("Another run of this job is under way, and a job never overlaps itself.")
        errand = self.errands.lock(conn, run, now)
        authors = tuple({each.id: each for each in (*run.authors, by)}.values())
        for name in run.workflows:
            self.workflows.check_people(replace(run, authors=authors), name)
        if errand.run.ended_at:
            errand.change(authors=authors)
            self.workflows.resume(errand)
