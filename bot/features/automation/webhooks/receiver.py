"""`WebhookReceiver`: stores each webhook delivery once, together with its run, and replays stored deliveries."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import Connection

from agent.dispatch.backlog import BacklogLimit
from agent.dispatch.base import Dispatcher
from bot.features.automation.runs.transaction import add_run
from bot.features.automation.settings import HISTORY_SECONDS, WebhookSettings
from bot.features.automation.webhooks import store
from channels.webhook.deliveries import WebhookDuplicateKeys
from storage.files.blobs import BlobStore
from storage.queries import counters, runs
from storage.records import StoredFile, WebhookDelivery

SAME_BODY_SECONDS = 300
"""How long an identical body counts as the same delivery, if the sender gives no id."""


class RouteOverloadedError(Exception):
    """A route can take no more deliveries for now, so the sender should try again later."""


@dataclass(frozen=True)
class DeliveryReceipt:
    """The run that an accepted delivery has. A duplicate gets the run of the first delivery."""

    run_id: int
    duplicate: bool


@dataclass(frozen=True)
class WebhookReceiver:
    """Creates the runs of webhook deliveries, inside the caller's transaction."""

    dispatcher: Dispatcher
    routes: Mapping[str, WebhookSettings]
    backlog: BacklogLimit | None = None

    def accept(
        self,
        conn: Connection,
        name: str,
        identity: WebhookDuplicateKeys,
        headers: Mapping[str, str],
        body: bytes | StoredFile,
        now: float,
    ) -> DeliveryReceipt:
        """Store a delivery to the route `name` with a new run, unless it is a duplicate. A large body is a file."""
        origin = f"webhook:{name}"
        counters.lock(conn, origin)  # A lock, so that duplicates which arrive together see each other.
        if earlier_run_id := _find_duplicate(conn, name, identity, now):
            return DeliveryReceipt(earlier_run_id, duplicate=True)
        if runs.count_unfinished(conn, origin) >= self.routes[name].max_pending:
            raise RouteOverloadedError
        if self.backlog and self.backlog.waiting_if_full(conn, now, origin):
            raise RouteOverloadedError
        run = add_run(conn, self.dispatcher, origin, now)
        delivery = WebhookDelivery(
            run_id=run.id,
            route=name,
            key=identity.key,
            headers=tuple(headers.items()),
            body=b"" if isinstance(body, StoredFile) else body,
            received_at=now,
            file=body if isinstance(body, StoredFile) else None,
        )
        store.add(conn, delivery)
        if identity.signed and identity.lasting:
            store.add_signature(conn, name, identity.signed, run.id, now)
        return DeliveryReceipt(run.id, duplicate=False)

    def replay(self, conn: Connection, run_id: int, now: float) -> int:
        """Create another run for a stored delivery, and return its id. A `LookupError` says why that can't be done."""
        delivery = load_delivery(conn, run_id)
        if delivery.route not in self.routes:
            raise LookupError(f"the route {delivery.route} is no longer in the config")
        if unfinished := next((run for run in runs.of_delivery(conn, delivery.run_id) if not run.ended_at), None):
            raise LookupError(f"run {unfinished.id} of this delivery has not ended yet")
        return add_run(conn, self.dispatcher, f"webhook:{delivery.route}", now, replay_of=delivery.run_id).id


def _find_duplicate(conn: Connection, route: str, identity: WebhookDuplicateKeys, now: float) -> int | None:
    """Return the run of an earlier delivery with the same id, or with the same signed content under any id."""
    since = 0 if identity.lasting else now - SAME_BODY_SECONDS
    if run_id := store.run_with_key(conn, route, identity.key, since):
        return run_id
    if identity.signed:
        return store.run_with_signature(conn, route, identity.signed, now - HISTORY_SECONDS)
    return None


def load_delivery(conn: Connection, run_id: int) -> WebhookDelivery:
    """Return the delivery behind a run. Raises `LookupError` if there is none, or if its body is no longer kept."""
    run = runs.get(conn, run_id)
    if not (run and run.kind == "webhook"):
        raise LookupError(f"there is no delivery {run_id}; `threadhand hooks list` shows those there are")
    delivery = store.get(conn, run.replay_of or run.id)
    if not delivery or delivery.body is None:
        raise LookupError(f"delivery {run_id} is older than its route's `keep`, so its body is gone")
    return delivery


def read_body(delivery: WebhookDelivery, blobs: BlobStore, max_bytes: int = -1) -> bytes:
    """Return a stored delivery's body. Of a large body, which is in a file, at most `max_bytes` are read."""
    if not delivery.file:
        return delivery.body or b""
    try:
        with blobs.path(delivery.file.blob).open("rb") as file:
            return file.read(max_bytes)
    except FileNotFoundError:
        raise LookupError(f"the file with the body of delivery {delivery.run_id} is missing") from None
