"""`JobStarter`: starts the run of a job or a reminder whose time has come."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from agent.permissions.directory import UserDirectory
from agent.util.formatting import escape_markdown
from bot.config.place_settings import PlaceSettings, settings_for_place
from bot.features.automation.jobs import store
from bot.features.automation.jobs.service import load_spec, short_name
from bot.features.automation.runs import single_prompt
from bot.features.automation.runs.starter import RunAction, create_run_session, fail_run
from bot.features.automation.runs.transaction import RunTransaction
from bot.features.automation.settings import JobSpec
from bot.features.automation.workflows.engine import WorkflowEngine
from bot.runtime.admin_notifier import AdminNotifier
from bot.runtime.destinations import Destination, DestinationResolver
from bot.runtime.display_names import person_from_profile, unknown_person
from bot.runtime.identities import fetch_home_profile
from bot.runtime.places.read_checker import PlaceReadChecker
from bot.runtime.run_support import automation_identity
from channels.base import Refused
from storage.engine.database import Database
from storage.queries import sessions
from storage.records import Person, PostContent, PostKind, Run, RunState

LATE_SECONDS = 120
"""A reminder that is posted this long after its time says that it is late."""


@dataclass(frozen=True, kw_only=True)
class JobStarter:
    """Checks that a job's authors still have access, and then starts its post, reminder, prompt or workflows."""

    db: Database
    directory: UserDirectory
    destinations: DestinationResolver
    admin_notifier: AdminNotifier
    workflows: WorkflowEngine
    places: Mapping[str, PlaceSettings]
    read_checker: PlaceReadChecker

    async def prepare(self, run: Run) -> RunAction:
        job = await self.db.read(store.get, run.name)
        if not job:
            return lambda tx: tx.end(RunState.STOPPED, "The job was deleted.")
        spec = load_spec(job)
        destination = await self.destinations.find(spec.deliver_to, job.account)
        await self.directory.groups.refresh()
        owners = job.authors or ((unknown_person(spec.owner),) if spec.owner else ())
        authors = tuple([await self._look_up_again(owner, destination) for owner in owners])
        authors = authors or (automation_identity(run.origin),)

        if barred := next((author for author in authors if not self.directory.admits(author)), None):
            cause = f"It runs for {barred.name}, who has no access any more."
            return lambda tx: fail_run(tx, self.admin_notifier, cause, destination)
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
            profile = await fetch_home_profile(self.destinations.channels, person.id, destination.thread)
        except Refused:
            return replace(person, guest=True)
        if profile.gone:
            raise Refused(f"It runs for {person.name}, whose account is deactivated")
        return person_from_profile(person.id, profile)

    async def _find_outsider(self, authors: tuple[Person, ...], destination: Destination) -> Person | None:
        """Return an author who can no longer read the place in which the job posts."""
        place = self.read_checker.places.at(destination.thread.account, destination.thread.place)
        if place and not _is_dm(destination):
            for author in authors:
                if await self.read_checker.readable_since(author, place) is None:
                    return author
        return None

    def _pause_job(self, tx: RunTransaction, outsider: Person, destination: Destination) -> None:
        store.change(tx.conn, tx.run.name, paused=True)
        cause = f"It runs for {outsider.name}, who is no longer in its place, so it is paused."
        fail_run(tx, self.admin_notifier, f"{cause} Once they are back, send !jobs resume {tx.run.name}", destination)

    def _start(
        self, tx: RunTransaction, spec: JobSpec, destination: Destination, authors: tuple[Person, ...], direct_with: str
    ) -> None:
        """Start the job's work. `direct_with` is the id of the person in whose DM the job was made, or empty."""
        title = f"**{escape_markdown(short_name(tx.run.name))}**"
        tx.update(agent=spec.agent or settings_for_place(self.places, destination.places).agent)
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
            single_prompt.start(tx, prompt, (), quiet=True)
        else:
            self.workflows.start(tx)


def _is_dm(destination: Destination) -> bool:
    return any(name.endswith(":dm") for name in destination.places)


def _post_reminder(
    tx: RunTransaction, spec: JobSpec, session_id: str, person: Person, destination: Destination
) -> None:
    """Post a reminder in the thread that asked for it, whichever session that thread has by now."""
    binding = sessions.get_binding(tx.conn, sessions.get(tx.conn, session_id).thread)
    tx.update(session_id=binding.session_id if binding else session_id, authors=(person,))
    due_at = spec.one_off_time or tx.now
    is_late = tx.now > due_at + LATE_SECONDS
    footer = f"Reminder, late: it was due on {spec.format_local(due_at)}" if is_late else "Reminder"
    tx.add_context(f"You posted this reminder for {person.name}:\n\n{spec.post}")
    notify = (person.id,) if destination.threaded else ()
    tx.writer.post(PostKind.NOTICE, PostContent(f"⏰ {spec.post}", footer, notify=notify))
    tx.end(RunState.DONE, "")
    if spec.at:
        store.remove(tx.conn, tx.run.name)
