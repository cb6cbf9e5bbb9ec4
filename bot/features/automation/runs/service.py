"""`RunService`: what people can do to runs from a thread."""

from dataclasses import dataclass, replace

from sqlalchemy import Connection

from agent.sessions.steering import SteeringService
from agent.util.formatting import escape_markdown
from bot.features.automation.jobs import store
from bot.features.automation.runs.transaction import RunLocker, add_run
from bot.features.automation.workflows.engine import WorkflowEngine, WorkflowRefusedError
from storage.queries import runs
from storage.records import PendingMessage, Person, Run, RunState, Session


@dataclass(frozen=True)
class RunService:
    """Starts a workflow for a person, stops a run, and resumes a workflow that has stopped or failed."""

    locker: RunLocker
    workflows: WorkflowEngine

    def check_workflow(self, name: str, text: str, person: Person) -> None:
        """Raise `WorkflowRefusedError` if the person could not start the workflow with this input."""
        trial = Run(id=0, origin="", account="", created_at=0, authors=(person,), workflows=(name,), input=text)
        self.workflows.check(trial, name)

    def start_workflow(self, conn: Connection, session: Session, name: str, message: PendingMessage) -> None:
        """Start a workflow in a session, with the message's text and files as its input."""
        now = message.created_at
        run = add_run(
            conn,
            self.locker.dispatcher,
            f"workflow:{name}",
            now,
            account=session.account,
            session_id=session.id,
            title=f"**{escape_markdown(name)}**, for {escape_markdown(message.author.name)}",
            source=message.source,
            authors=(message.author,),
            workflows=(name,),
            input=message.text,
        )
        self.workflows.start(self.locker.lock(conn, run, now), message.files)

    def stop(self, conn: Connection, run: Run, by: Person, now: float) -> bool:
        """Stop a run, and the turn of its current workflow step. Return False if the run had already ended."""
        tx = self.locker.lock(conn, run, now)
        if tx.run.ended_at:
            return False
        tx.end(RunState.STOPPED, f"Stopped by {escape_markdown(by.name)}.")
        if tx.run.workflows:
            if tx.run.worker_id:
                SteeringService(tx.dispatcher).stop(conn, tx.run.worker_id, by)
            self.workflows.show_checklist(tx)
        return True

    def resume(self, conn: Connection, run: Run, by: Person, now: float) -> None:
        """Resume a workflow run. Whoever resumes it joins its authors, so that they gain no right by doing so."""
        if run.kind == "job":
            store.lock(conn, run.name)  # The job's row is the lock for its runs.
            if runs.count_unfinished(conn, run.origin):
                raise WorkflowRefusedError("Another run of this job is under way, and a job never overlaps itself.")
        tx = self.locker.lock(conn, run, now)
        authors = tuple({person.id: person for person in (*run.authors, by)}.values())
        for name in run.workflows:
            self.workflows.check_authors(replace(run, authors=authors), name)
        if tx.run.ended_at:
            tx.update(authors=authors)
            self.workflows.resume(tx)
