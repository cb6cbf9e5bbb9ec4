"""`WebhookRunStarter`: starts the run of a stored webhook delivery."""

import asyncio
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from agent.permissions.directory import UserDirectory
from bot.config.place_settings import PlaceSettings, settings_for_place
from bot.features.automation.runs import single_prompt
from bot.features.automation.runs.starter import RunAction, create_run_session, fail_run
from bot.features.automation.runs.transaction import RunTransaction
from bot.features.automation.settings import WebhookSettings
from bot.features.automation.webhooks import large_bodies, store
from bot.features.automation.webhooks.large_bodies import PreparedBody
from bot.features.automation.workflows import schemas
from bot.features.automation.workflows.engine import WorkflowEngine
from bot.runtime.admin_notifier import AdminNotifier
from bot.runtime.destinations import Destination, DestinationResolver
from bot.runtime.run_support import automation_identity
from channels.base import Refused
from storage.engine.database import Database
from storage.files.blobs import BlobStore
from storage.queries import calls, inputs, runs, sessions, turns
from storage.records import InputMode, PostContent, Run, RunState, Session, WebhookDelivery

if TYPE_CHECKING:
    from bot.features.automation.webhooks.renderer import IgnoredDelivery


@dataclass(frozen=True, kw_only=True)
class WebhookRunStarter:
    """Renders a delivery with its route's templates, picks its thread, and starts the post, prompt or workflows."""

    db: Database
    blobs: BlobStore
    directory: UserDirectory
    destinations: DestinationResolver
    admin_notifier: AdminNotifier
    workflows: WorkflowEngine
    routes: Mapping[str, WebhookSettings]
    places: Mapping[str, PlaceSettings]

    async def prepare(self, run: Run) -> RunAction:
        from bot.features.automation.webhooks import payloads, renderer, templates

        route = self.routes.get(run.name)
        delivery = await self.db.read(store.get, run.replay_of or run.id)
        if not (route and delivery and delivery.body is not None):
            raise Refused("Its route is no longer in the config")
        if self.directory.is_blocked(automation_identity(run.origin)):
            raise Refused("Its route is in access.blocked")
        try:
            body = await self._prepare_body(run.name, route, delivery)
        except (templates.WebhookTemplateError, payloads.BadPayloadError) as error:
            return await self._prepare_failure(route, f"A template failed on the payload: {error}.")
        except schemas.SchemaMismatchError as error:
            cause = f"The input of {route.workflows[0]} does not fit its schema: {error}."
            return await self._prepare_failure(route, cause)
        if isinstance(body, renderer.IgnoredDelivery):
            return lambda tx: tx.end(RunState.IGNORED, f"Ignored, because {body.reason}.")
        destination = await self.destinations.find(route.deliver_to)
        return lambda tx: self._start(tx, route, body, destination)

    async def _prepare_failure(self, route: WebhookSettings, cause: str) -> RunAction:
        destination = await self.destinations.find(route.deliver_to)
        return lambda tx: fail_run(tx, self.admin_notifier, cause, destination)

    async def _prepare_body(
        self, name: str, route: WebhookSettings, delivery: WebhookDelivery
    ) -> "PreparedBody | IgnoredDelivery":
        from bot.features.automation.webhooks import renderer

        headers = dict(delivery.headers)
        if delivery.file:
            schema = self.workflows.settings[route.workflows[0]].input_schema if route.workflows else None
            path = self.blobs.path(delivery.file.blob)
            return await large_bodies.render_in_child(name, route, headers, path, schema)
        rendered = await asyncio.to_thread(renderer.render_delivery, name, route, headers, delivery.body or b"")
        if isinstance(rendered, renderer.IgnoredDelivery):
            return rendered
        files = await asyncio.to_thread(large_bodies.store_attachment, self.blobs, rendered.attachment)
        return PreparedBody(rendered, files)

    def _start(self, tx: RunTransaction, route: WebhookSettings, body: PreparedBody, destination: Destination) -> None:
        rendered = body.rendered
        key = rendered.session_key and hashlib.sha256(rendered.session_key.encode()).hexdigest()[:32]
        earlier = runs.last_with_key(tx.conn, tx.run.origin, key) if key else None
        session = self._choose_session(tx, route, destination, rendered.title, earlier)
        tx.update(
            session_id=session.id,
            key=key,
            title=rendered.title,
            authors=(tx.author,),
            may_be_silent=route.may_be_silent,
            workflows=route.workflows,
        )
        _require_approval_for_replayed_writes(tx)

        binding = sessions.get_binding(tx.conn, session.thread) if session.root else None
        if binding and binding.muted:
            tx.add_context(rendered.text, body.files)
            tx.end(RunState.IGNORED, "Ignored, because its thread is muted.")
        elif route.post:
            tx.post_verbatim_and_end(rendered.text, body.files)
        elif route.workflows:
            tx.update(input=rendered.text, input_checked=body.input_checked)
            self.workflows.start(tx, body.files)
        else:
            # In a burst of deliveries, or when a sender repeats an alert, only the answer is news for the thread.
            title_is_shown = earlier and earlier.session_id == session.id and earlier.title == rendered.title
            if not (route.may_be_silent or title_is_shown):
                tx.writer.post_headline(PostContent(rendered.title, tx.author.name))
            single_prompt.start(tx, rendered.text, body.files, quiet=False)

    def _choose_session(
        self, tx: RunTransaction, route: WebhookSettings, destination: Destination, title: str, earlier: Run | None
    ) -> Session:
        """Reuse the thread of `earlier`, the last run with the same session key, if it is recent. Or open a new one."""
        session = None
        if earlier and tx.now < earlier.created_at + route.new_thread_after:
            session = _lock_session_of(tx, earlier, destination)
        tx.update(agent=route.agent or settings_for_place(self.places, destination.places).agent)
        session = session or create_run_session(tx, destination, self.places, heading=title)
        sessions.change(tx.conn, session.id, places=destination.places, heading=session.heading and title)
        if not _is_serving_a_person(tx, session):
            sessions.change(tx.conn, session.id, automation=tx.run.origin)
        return session


def _lock_session_of(tx: RunTransaction, earlier: Run, destination: Destination) -> Session | None:
    """Lock and return the session that an earlier run's thread has now.

    Return None if the route now delivers elsewhere, or if an alert storm has put several keys into that thread.
    """
    assert earlier.session_id
    session = sessions.get(tx.conn, earlier.session_id)
    if replace(session.thread, root="") != destination.thread:
        return None
    if session.root and runs.has_other_keys(tx.conn, session.thread, earlier):
        return None
    binding = sessions.get_binding(tx.conn, session.thread) if session.root else None
    return sessions.lock(tx.conn, binding.session_id if binding else session.id)


def _is_serving_a_person(tx: RunTransaction, session: Session) -> bool:
    """Return whether a person's request is being worked on in the session, or waits there."""
    authors = [unread.author for unread in inputs.unread(tx.conn, session.id) if unread.mode is not InputMode.CONTEXT]
    if turn := turns.active(tx.conn, session.id):
        authors += turn.authors
    return not all(author.automatic for author in authors)


def _require_approval_for_replayed_writes(tx: RunTransaction) -> None:
    """If this run replays a delivery, a write that an earlier run of it made needs a person's approval."""
    assert tx.run.session_id
    if not tx.run.replay_of:
        return
    for earlier in runs.of_delivery(tx.conn, tx.run.replay_of):
        if earlier.session_id and earlier.id != tx.run.id:
            writes = calls.writes_since(tx.conn, earlier.session_id, earlier.created_at)
            calls.mark_undone(tx.conn, tx.run.session_id, (call.fingerprint for call in writes))
