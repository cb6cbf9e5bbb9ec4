"""`JobStarter`: starts the run of a job or a reminder whose time has come."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from agent.permissions.directory import Directory
from agent.wording import escape
from bot.automation import prompting
from bot.automation.destinations import Destination, Destinations
from bot.automation.errand import RunTransaction, automaton
from bot.automation.jobs import short_name, spec_of
from bot.automation.launching import RunAction, create_run_session, fail_run
from bot.automation.settings import JobSpec
from bot.automation.workflows import WorkflowEngine
from bot.bridge.identities import profile_at_home
from bot.bridge.naming import person_of, stranger
from bot.bridge.operators import Operators
from bot.bridge.settings import PlaceSettings, settings_of
from bot.workspace.readers import Readers
from channels.contract import Refused
from storage import jobs, sessions
from storage.database import Database
from storage.records import Content, Person, PostKind, Run, RunState

LATE_SECONDS = 120
"""A reminder that is posted this long after its time says that it is late."""


@dataclass(frozen=True, kw_only=True)
class JobStarter:
    """Checks that a job's authors still have access, and then starts its post, reminder, prompt or workflows."""

    db: Database
    directory: Directory
    destinations: Destinations
    operators: Operators
    workflows: WorkflowEngine
    places: Mapping[str, PlaceSettings]
    readers: Readers

    async def prepare(self, run: Run) -> RunAction:
        job = await self.db.read(jobs.get, run.name)
        if not job:
            return lambda tx: tx.end(RunState.STOPPED, "The job was deleted.")
        spec = spec_of(job)
        destination = await self.destinations.find(spec.deliver_to, job.account)
        await self.directory.groups.refresh()
        owners = job.authors or ((stranger(spec.owner),) if spec.owner else ())
        authors = tuple([await self._look_up_again(owner, destination) for owner in owners])
        authors = authors or (automaton(run.origin),)

        if barred := next((author for author in authors if not self.directory.admits(author)), None):
            cause = f"It runs for {barred.name}, who has no access any more."
            return lambda tx: fail_run(tx, self.operators, cause, destination)
        outsider = await self._find_outsider(authors, destination) if job.authors else None
        if outsider:
            return lambda tx: self._pause_job(tx, outsider, destination)
        if job.session_id:
            return lambda tx: _post_reminder(tx, spec, job.session_id, authors[0], destination)
        was_made_in_dm = job.authors and (not destination.threaded or _is_dm(destination))
        direct_with = authors[0].id if was_made_in_dm else ""
        return lambda tx: self._start(tx, spec, destination, authors, direct_with)

    async def _look_up_again(self, person: Person, destination: Destination) -> Person:
        """Return the person as they are now, since they may have become a guest or have left.

        Unlike a person's own request, a run waits until an outage of the platform is over.
        """
        try:
            profile = await profile_at_home(self.destinations.channels, person.id, destination.thread)
        except Refused:
            return replace(person, guest=True)
        if profile.gone:
            raise Refused(f"It runs for {person.name}, whose account is deactivated")
        return person_of(person.id, profile)

    async def _find_outsider(self, authors: tuple[Person, ...], destination: Destination) -> Person | None:
        """Return an author who can no longer read the place in which the job posts."""
        place = self.readers.places.at(destination.thread.account, destination.thread.place)
        if place and not _is_dm(destination):
            for author in authors:
                if await self.readers.since(author, place) is None:
                    return author
        return None

    def _pause_job(self, tx: RunTransaction, outsider: Person, destination: Destination) -> None:
        jobs.change(tx.conn, tx.run.name, paused=True)
        cause = f"It runs for {outsider.name}, who is no longer in its place, so it is paused."
        fail_run(tx, self.operators, f"{cause} Once they are back, send !jobs resume {tx.run.name}", destination)

    def _start(
        self, tx: RunTransaction, spec: JobSpec, destination: Destination, authors: tuple[Person, ...], direct_with: str
    ) -> None:
        """Start the job's work. `direct_with` is the id of the person in whose DM the job was made, or empty."""
        title = f"**{escape(short_name(tx.run.name))}**"
        tx.update(agent=spec.agent or settings_of(self.places, destination.places).agent)
        session = create_run_session(tx, destination, self.places, heading=title, direct_with=direct_with)
        tx.update(
            session_id=session.id,
            title=title,
            authors=authors,
            may_be_silent=not spec.workflows if spec.may_be_silent is None else spec.may_be_silent,
            retries=spec.retries,
            backoff=spec.backoff,
            workflows=spec.workflows,
            input=spec.input,
        )
        if spec.post:
            tx.post_verbatim_and_end(spec.post)
        elif spec.prompt:
            prompt = f"It is {spec.format_local(tx.now)} ({spec.timezone}). {spec.prompt}"
            prompting.start(tx, prompt, (), quiet=True)
        else:
            self.workflows.start(tx)


def _is_dm(destination: Destination) -> bool:
    return any(name.endswith(":dm") for name in destination.places)


def _post_reminder(
    tx: RunTransaction, spec: JobSpec, session_id: str, person: Person, destination: Destination
) -> None:
    """Post a reminder in the thread that asked for it, whichever session that thread has by now."""
    binding = sessions.binding(tx.conn, sessions.get(tx.conn, session_id).thread)
    tx.update(session_id=binding.session_id if binding else session_id, authors=(person,))
    due_at = spec.one_off_time or tx.now
    is_late = tx.now > due_at + LATE_SECONDS
    footer = f"Reminder, late: it was due on {spec.format_local(due_at)}" if is_late else "Reminder"
    tx.add_context(f"You posted this reminder for {person.name}:\n\n{spec.post}")
    notify = (person.id,) if destination.threaded else ()
    tx.outlet.post(PostKind.NOTICE, Content(f"⏰ {spec.post}", footer, notify=notify))
    tx.end(RunState.DONE, "")
    if spec.at:
        jobs.remove(tx.conn, tx.run.name)
