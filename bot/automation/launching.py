"""Begins a delivery's or a job's run: the slow look-ups first, and then one transaction."""

import asyncio
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from agent.permissions.directory import Directory
from agent.wording import escape
from bot.automation import large_bodies, prompting, schemas
from bot.automation.destinations import Destination, Destinations
from bot.automation.errand import Errand, automaton
from bot.automation.jobs import spec_of
from bot.automation.large_bodies import PreparedBody
from bot.automation.settings import JobSpec, RouteSettings
from bot.automation.workflows import Workflows
from bot.bridge.identities import profile_at_home
from bot.bridge.naming import person_of, stranger
from bot.bridge.operators import Operators
from bot.bridge.settings import PlaceSettings, settings_of
from bot.workspace.readers import Readers
from channels.contract import Refused
from storage import calls, deliveries, inputs, jobs, runs, sessions, turns
from storage.blobs import Blobs
from storage.database import Database
from storage.records import Content, Delivery, Mode, Person, PostKind, Run, RunState, Session

if TYPE_CHECKING:
    from bot.automation.routes import Ignored

Beginning = Callable[[Errand], None]
LATE_SECONDS = 120


@dataclass(frozen=True)
class Launcher:
    db: Database
    blobs: Blobs
    directory: Directory
    destinations: Destinations
    operators: Operators
    workflows: Workflows
    routes: Mapping[str, RouteSettings]
    places: Mapping[str, PlaceSettings]
    readers: Readers

    async def prepare(self, run: Run) -> Beginning:
        """A `ChannelError` means that it is worth trying again."""
        try:
            return await (self._delivery(run) if run.kind == "webhook" else self._job(run))
        except Refused as refusal:
            cause = f"{refusal}."
            return lambda errand: self.fail(errand, cause)

    def fail(self, errand: Errand, cause: str, to: Destination | None = None) -> None:
        """Those who wait for it in `to` are told as well as the operators."""
        run = errand.run
        errand.end(RunState.FAILED, cause)
        kept = f" `threadhand hooks replay {run.id}` runs its delivery again." if run.kind == "webhook" else ""
        text = f"{escape(errand.author.name)} could not run. {escape(cause)}{kept}"
        self.operators.warn(errand.conn, run.origin, text, errand.now, also=to.thread if to else None)

    async def _delivery(self, run: Run) -> Beginning:
        from bot.automation import payloads, routes, templates  # Jinja is imported only where a route is.

        route, delivery = self.routes.get(run.name), await self.db.read(deliveries.get, run.replay_of or run.id)
        if not (route and delivery and delivery.body is not None):
            raise Refused("Its route is no longer in the config")
        if self.directory.blocks(automaton(run.origin)):
            raise Refused("Its route is in access.blocked")
        try:
            body = await self._read(run.name, route, delivery)
        except (templates.TemplateError, payloads.BadPayload) as error:
            cause, to = f"A template failed on the payload: {error}.", await self.destinations.find(route.deliver_to)
            return lambda errand: self.fail(errand, cause, to)
        except schemas.Misfit as misfit:
            cause = f"The input of {route.workflows[0]} does not fit its schema: {misfit}."
            to = await self.destinations.find(route.deliver_to)
            return lambda errand: self.fail(errand, cause, to)
        if isinstance(body, routes.Ignored):
            return lambda errand: errand.end(RunState.IGNORED, f"Ignored, because {body.why}.")
        to = await self.destinations.find(route.deliver_to)
        return lambda errand: self._begin_delivery(errand, route, body, to)

    async def _read(self, name: str, route: RouteSettings, delivery: Delivery) -> "PreparedBody | Ignored":
        from bot.automation import routes

        headers = dict(delivery.headers)
        if delivery.file:
            schema = self.workflows.settings[route.workflows[0]].input_schema if route.workflows else None
            return await large_bodies.read(name, route, headers, self.blobs.path(delivery.file.blob), schema)
        reading = await asyncio.to_thread(routes.read, name, route, headers, delivery.body or b"")
        if isinstance(reading, routes.Ignored):
            return reading
        return PreparedBody(reading, await asyncio.to_thread(large_bodies.attached, self.blobs, reading.payload))

    def _begin_delivery(self, errand: Errand, route: RouteSettings, body: PreparedBody, to: Destination) -> None:
        reading, files = body.reading, body.files
        key = reading.key and hashlib.sha256(reading.key.encode()).hexdigest()[:32]
        earlier = runs.last_with_key(errand.conn, errand.run.origin, key) if key else None
        recent = earlier and errand.now < earlier.created_at + route.new_thread_after
        session = _session_of(errand, earlier, to) if earlier and recent else None
        errand.change(agent=route.agent or settings_of(self.places, to.places).agent)
        session = session or self._new_session(errand, to, reading.title)
        sessions.change(errand.conn, session.id, places=to.places, heading=session.heading and reading.title)
        if not _serves_a_person(errand, session):
            sessions.change(errand.conn, session.id, automation=errand.run.origin)
        errand.change(session_id=session.id, key=key, title=reading.title, authors=(errand.author,))
        errand.change(may_be_silent=route.may_be_silent, workflows=route.workflows)
        _guard_replay(errand)

        binding = sessions.binding(errand.conn, session.thread) if session.root else None
        if binding and binding.muted:
            errand.tell_session(reading.text, files)
            errand.end(RunState.IGNORED, "Ignored, because its thread is muted.")
        elif route.post:
            errand.post_as_written(reading.text, files)
        elif route.workflows:
            errand.change(input=reading.text, input_checked=body.input_checked)
            self.workflows.begin(errand, files)
        else:
            # A burst or a reminder has no news for the thread but the answer.
            shown = earlier and (earlier.session_id, earlier.title) == (session.id, reading.title)
            if not (route.may_be_silent or shown):
                errand.outlet.headline(Content(reading.title, errand.author.name))
            prompting.begin(errand, reading.text, files, quiet=False)

    async def _job(self, run: Run) -> Beginning:
        if not (row := await self.db.read(jobs.get, run.name)):
            return lambda errand: errand.end(RunState.STOPPED, "The job was deleted.")
        job = spec_of(row)
        to = await self.destinations.find(job.deliver_to, row.account)
        await self.directory.groups.refresh()
        owners = row.authors or ((stranger(job.owner),) if job.owner else ())
        authors = tuple([await self._as_now(each, to) for each in owners]) or (automaton(run.origin),)
        if barred := next((each for each in authors if not self.directory.admits(each)), None):
            return lambda errand: self.fail(errand, f"It runs for {barred.name}, who has no access any more.", to)
        if row.authors and (outsider := await self._outside(authors, to)):
            return lambda errand: self._pause(errand, outsider, to)
        if row.session_id:
            return lambda errand: _remind(errand, job, row.session_id, authors[0], to)
        in_dm = row.authors and (not to.threaded or any(each.endswith(":dm") for each in to.places))
        return lambda errand: self._begin_job(errand, job, to, authors, authors[0].id if in_dm else "")

    async def _outside(self, authors: tuple[Person, ...], to: Destination) -> Person | None:
        """An author of a job from chat who can no longer read the place in which the job runs."""
        place = self.readers.places.at(to.thread.account, to.thread.place)
        if place and not any(each.endswith(":dm") for each in to.places):
            for person in authors:
                if await self.readers.since(person, place) is None:
                    return person
        return None

    def _pause(self, errand: Errand, outsider: Person, to: Destination) -> None:
        jobs.change(errand.conn, errand.run.name, paused=True)
        cause = f"It runs for {outsider.name}, who is no longer in its place, so it is paused."
        self.fail(errand, f"{cause} Once they are back, send !jobs resume {errand.run.name}", to)

    def _begin_job(
        self, errand: Errand, job: JobSpec, to: Destination, authors: tuple[Person, ...], reader: str
    ) -> None:
        """`reader` is set for a job that someone made in their DM."""
        title = f"**{escape(errand.run.name.partition('.')[0])}**"
        errand.change(agent=job.agent or settings_of(self.places, to.places).agent)
        session = self._new_session(errand, to, title, reader)
        may_be_silent = not job.workflows if job.may_be_silent is None else job.may_be_silent
        errand.change(session_id=session.id, title=title, authors=authors, may_be_silent=may_be_silent)
        errand.change(retries=job.retries, backoff=job.backoff, workflows=job.workflows, input=job.input)
        if job.post:
            errand.post_as_written(job.post)
        elif job.prompt:
            prompting.begin(errand, f"It is {job.local(errand.now)} ({job.timezone}). {job.prompt}", (), quiet=True)
        else:
            self.workflows.begin(errand)

    async def _as_now(self, person: Person, to: Destination) -> Person:
        """They may have become a guest, or have left. Unlike a person's own request, a run waits out an outage."""
        try:
            profile = await profile_at_home(self.destinations.channels, person.id, to.thread)
        except Refused:
            return replace(person, guest=True)
        if profile.gone:
            raise Refused(f"It runs for {person.name}, whose account is deactivated")
        return person_of(person.id, profile)

    def _new_session(self, errand: Errand, to: Destination, heading: str, reader: str = "") -> Session:
        """Where there are no threads, its posts appear in the conversation that is going on there."""
        fields = {
            "agent": errand.run.agent,
            "places": to.places,
            "direct_with": reader,
            "automation": errand.run.origin,
            "project": settings_of(self.places, to.places).project or "",
        }
        if to.threaded:
            return sessions.create(
                errand.conn, to.thread, errand.now, heading=heading if to.thread.place else "", **fields
            )
        binding = sessions.binding(errand.conn, to.thread)
        return sessions.create(errand.conn, to.thread, errand.now, shown_in=binding and binding.session_id, **fields)


def _remind(errand: Errand, job: JobSpec, session_id: str, person: Person, to: Destination) -> None:
    """In the thread that asked for it, whichever session that has by now."""
    binding = sessions.binding(errand.conn, sessions.get(errand.conn, session_id).thread)
    errand.change(session_id=binding.session_id if binding else session_id, authors=(person,))
    due = job.moment or errand.now
    footer = f"Reminder, late: it was due on {job.local(due)}" if errand.now > due + LATE_SECONDS else "Reminder"
    errand.tell_session(f"You posted this reminder for {person.name}:\n\n{job.post}")
    notify = (person.id,) if to.threaded else ()
    errand.outlet.post(PostKind.NOTICE, Content(f"⏰ {job.post}", footer, notify=notify))
    errand.end(RunState.DONE, "")
    if job.at:
        jobs.remove(errand.conn, errand.run.name)


def _session_of(errand: Errand, earlier: Run, to: Destination) -> Session | None:
    """The session that an earlier run's thread has now.

    None if the route has since been pointed elsewhere, or if a storm has made that thread one of several keys.
    """
    assert earlier.session_id
    session = sessions.get(errand.conn, earlier.session_id)
    if replace(session.thread, root="") != to.thread:
        return None
    if session.root and runs.has_other_keys(errand.conn, session.thread, earlier):
        return None
    binding = sessions.binding(errand.conn, session.thread) if session.root else None
    return sessions.lock(errand.conn, binding.session_id if binding else session.id)


def _serves_a_person(errand: Errand, session: Session) -> bool:
    """Whether a person's request is under way in the session, or waits there."""
    turn = turns.active(errand.conn, session.id)
    waiting = (each.author for each in inputs.unread(errand.conn, session.id) if each.mode is not Mode.CONTEXT)
    return not all(each.automatic for each in (*waiting, *(turn.authors if turn else ())))


def _guard_replay(errand: Errand) -> None:
    """What a delivery's earlier runs did is not done again unasked."""
    assert errand.run.session_id
    for earlier in runs.of_delivery(errand.conn, errand.run.replay_of) if errand.run.replay_of else ():
        if earlier.session_id and earlier.id != errand.run.id:
            done = calls.effects(errand.conn, earlier.session_id, earlier.created_at)
            calls.mark_undone(errand.conn, errand.run.session_id, (call.fingerprint for call in done))
