"""Stores a delivery with its run, once, and makes another run of one that is kept."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import Connection

from agent.backlog import Backlog
from agent.dispatch.contract import Dispatcher
from bot.automation.errand import add_run
from bot.automation.settings import HISTORY_SECONDS, RouteSettings
from channels.webhook.senders import Identity
from storage import deliveries, runs, tallies
from storage.blobs import Blobs
from storage.records import Delivery, File

CONTENT_SECONDS = 300
"""How long the same body counts as the same delivery, where the sender gives no id."""


class Overloaded(Exception):
    pass


@dataclass(frozen=True)
class Receipt:
    run_id: int
    duplicate: bool


@dataclass(frozen=True)
class Receiver:
    dispatcher: Dispatcher
    routes: Mapping[str, RouteSettings]
    backlog: Backlog | None = None

    def accept(
        self,
        conn: Connection,
        name: str,
        identity: Identity,
        headers: Mapping[str, str],
        body: bytes | File,
        now: float,
    ) -> Receipt:
        origin = f"webhook:{name}"
        tallies.take(conn, origin)  # As a lock, so that twins that arrive together see each other.
        if twin := _run_of_twin(conn, name, identity, now):
            return Receipt(twin, duplicate=True)
        if runs.count_unfinished(conn, origin) >= self.routes[name].max_pending:
            raise Overloaded
        if self.backlog and self.backlog.excess(conn, now, origin):
            raise Overloaded
        run = add_run(conn, self.dispatcher, origin, now)
        raw, file = (b"", body) if isinstance(body, File) else (body, None)
        deliveries.add(conn, Delivery(run.id, name, identity.key, tuple(headers.items()), raw, now, file))
        if identity.signed and identity.lasting:
            deliveries.note_signature(conn, name, identity.signed, run.id, now)
        return Receipt(run.id, duplicate=False)

    def replay(self, conn: Connection, run_id: int, now: float) -> int:
        """The new run's id. A `LookupError` says why there is none."""
        delivery = kept(conn, run_id)
        if delivery.route not in self.routes:
            raise LookupError(f"the route {delivery.route} is no longer in the config")
        if busy := next((each for each in runs.of_delivery(conn, delivery.run_id) if not each.ended_at), None):
            raise LookupError(f"run {busy.id} of this delivery has not ended yet")
        return add_run(conn, self.dispatcher, f"webhook:{delivery.route}", now, replay_of=delivery.run_id).id


def _run_of_twin(conn: Connection, route: str, identity: Identity, now: float) -> int | None:
    """The run of an earlier delivery with the same id, or with the same signed content under any id."""
    if twin := deliveries.run_of_twin(conn, route, identity.key, 0 if identity.lasting else now - CONTENT_SECONDS):
        return twin
    return deliveries.run_of_signature(conn, route, identity.signed, now - HISTORY_SECONDS) if identity.signed else None


def kept(conn: Connection, run_id: int) -> Delivery:
    run = runs.get(conn, run_id)
    if not (run and run.kind == "webhook"):
        raise LookupError(f"there is no delivery {run_id}; `threadhand hooks list` shows those there are")
    if not (delivery := deliveries.get(conn, run.replay_of or run.id)) or delivery.body is None:
        raise LookupError(f"delivery {run_id} is older than its route's `keep`, so its body is gone")
    return delivery


def body_of(delivery: Delivery, blobs: Blobs, most: int = -1) -> bytes:
    """A kept delivery's body, or its first bytes."""
    if not delivery.file:
        return delivery.body or b""
    try:
        with blobs.path(delivery.file.blob).open("rb") as file:
            return file.read(most)
    except FileNotFoundError:
        raise LookupError(f"the file with the body of delivery {delivery.run_id} is missing") from None
