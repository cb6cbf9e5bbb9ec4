"""What people can do to runs from a thread: begin a workflow, stop what runs there, and resume it."""

from dataclasses import dataclass, replace

from sqlalchemy import Connection

from agent.steering import Steering
from agent.wording import escape
from bot.automation.errand import Errands, add_run
from bot.automation.jobs import Jobs
from bot.automation.workflows import CannotBegin, Workflows
from storage import jobs, runs
from storage.records import Input, Person, Run, RunState, Session


@dataclass(frozen=True)
class Controls:
    errands: Errands
    workflows: Workflows
    jobs: Jobs

    def check(self, name: str, text: str, person: Person) -> None:
        """Raises `CannotBegin` if this could not be begun."""
        self.workflows.check(Run(0, "", "", 0, authors=(person,), workflows=(name,), input=text), name)

    def begin(self, conn: Connection, session: Session, name: str, said: Input) -> None:
        now, title = said.created_at, f"**{escape(name)}**, for {escape(said.author.name)}"
        fields = {"account": session.account, "session_id": session.id, "title": title, "source": said.source}
        work = {"authors": (said.author,), "workflows": (name,), "input": said.text}
        run = add_run(conn, self.errands.dispatcher, f"workflow:{name}", now, **fields, **work)
        self.workflows.begin(self.errands.lock(conn, run, now), said.files)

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
                raise CannotBegin("Another run of this job is under way, and a job never overlaps itself.")
        errand = self.errands.lock(conn, run, now)
        authors = tuple({each.id: each for each in (*run.authors, by)}.values())
        for name in run.workflows:
            self.workflows.check_people(replace(run, authors=authors), name)
        if errand.run.ended_at:
            errand.change(authors=authors)
            self.workflows.resume(errand)
