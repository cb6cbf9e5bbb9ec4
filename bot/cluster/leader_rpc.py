"""Remote calls from any replica to an account's leader, the replica that is connected to its platform.

Only the leader has Matrix's keys, so the other replicas ask it for look-ups and history. A call is a row in the
database, which names a method and holds its arguments as JSON. The leader runs the method on its own channel, and
writes the result or the error into that row.

The methods are called by name, so a search for a method's callers does not find this module. To make a method remote,
add it to `CHANNEL_METHODS` or `HISTORY_METHODS`; its type hints say how to decode its arguments and its result. The
keys of those tables, the parameter names and the results' field names are sent between replicas, which may be upgraded
one at a time, so they must stay the same.
"""

import asyncio
import inspect
import json
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from functools import cache
from typing import Any, get_type_hints

import structlog
from pydantic import TypeAdapter
from sqlalchemy import Connection

from agent.dispatch.base import SWEEP_SECONDS, Dispatcher, WakeupTopic
from channels.base import Channel, GroupChannel, HasUserGroups, RateLimited, Refused, Unreachable
from channels.history import HistoryReader
from storage.cluster import referrals
from storage.cluster.referrals import LeaderRequest
from storage.engine.database import Database, StorageError
from storage.schema.columns import new_id, values_of

log = structlog.get_logger()

RemoteMethod = Callable[..., Awaitable[Any]]

# Each of these methods must be safe to call twice, because that happens when the leader dies during a call.
CHANNEL_METHODS: dict[str, RemoteMethod] = {
    "profile": Channel.profile,
    "place_names": GroupChannel.place_names,
    "find_place": GroupChannel.find_place,
    "open_direct": GroupChannel.open_direct,
    "groups": HasUserGroups.groups,
}
HISTORY_METHODS: dict[str, RemoteMethod] = {
    "link": HistoryReader.link,
    "places": HistoryReader.places,
    "public_places": HistoryReader.public_places,
    "venue": HistoryReader.place_info,
    "members": HistoryReader.members,
    "guests": HistoryReader.guests,
    "last_joined": HistoryReader.last_joined,
    "read": HistoryReader.read,
    "thread": HistoryReader.thread,
}
_DECLARATIONS = CHANNEL_METHODS | HISTORY_METHODS

MAX_VACANT_POLLS = 3
"""A call fails once it has found the account without a leader this many times, a second apart."""
STALE_SECONDS = 600
"""A request this old is deleted, since its caller has died."""


@dataclass(frozen=True)
class LeaderRpc:
    """Both ends of the remote calls for one account: `call` runs on any replica, and `serve` on the leader."""

    account: str
    db: Database
    dispatcher: Dispatcher
    has_leader: Callable[[], bool]

    async def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """Run a method on the leader, and return its result or raise its `ChannelError`."""
        arguments = inspect.signature(_DECLARATIONS[method]).bind(None, *args, **kwargs).arguments
        del arguments["self"]
        request = LeaderRequest(
            id=new_id(), account=self.account, method=method, arguments=_to_json(arguments), asked_at=time.time()
        )
        try:
            answer = await self._send_and_wait(request)
        except StorageError as error:
            raise Unreachable(f"the database is out of reach: {error}") from None
        match json.loads(answer):
            case {"value": value}:
                return _decoder(method, "return").validate_python(value)
            case {"limited": seconds}:
                raise RateLimited(seconds)
            case {"refused": cause}:
                raise Refused(cause)
            case failure:
                raise Unreachable(failure["cause"], failure.get("seconds"), lasting=failure.get("lasting", True))

    async def _send_and_wait(self, request: LeaderRequest) -> str:
        with self.dispatcher.listen(request.id, WakeupTopic.REFERRAL) as wakeup:
            await self.db.write(self._store_request, request)
            try:
                vacant_polls = 0
                while vacant_polls < MAX_VACANT_POLLS:
                    await wakeup.wait(1)
                    stored = await self.db.read(referrals.get, request.id)
                    if not stored:
                        break
                    if stored.answer:
                        return stored.answer
                    if not self.has_leader():
                        vacant_polls += 1
                raise Unreachable(f"no replica is connected to {self.account}")
            finally:
                await self.db.write(referrals.remove, request.id)

    async def serve(self, methods: Mapping[str, RemoteMethod]) -> None:
        """Answer the other replicas' calls with these methods, concurrently, until cancelled."""
        in_progress: set[str] = set()
        with self.dispatcher.listen(self.account, WakeupTopic.REFERRAL) as wakeup:
            async with asyncio.TaskGroup() as group:
                while True:
                    # Copied before the read, which may still return a request that is answered meanwhile.
                    busy = set(in_progress)
                    try:
                        for request in await self.db.read(referrals.unanswered, self.account):
                            if request.id not in busy:
                                in_progress.add(request.id)
                                group.create_task(self._answer(request, methods, in_progress))
                        if not await wakeup.wait(SWEEP_SECONDS):
                            await self.db.write(referrals.prune, time.time() - STALE_SECONDS)
                    except StorageError:
                        await asyncio.sleep(1)

    async def _answer(self, request: LeaderRequest, methods: Mapping[str, RemoteMethod], in_progress: set[str]) -> None:
        answer = await _run_request(request, methods)
        with suppress(StorageError):
            await self.db.write(self._store_answer, request.id, answer)
        in_progress.remove(request.id)

    def _store_request(self, conn: Connection, request: LeaderRequest) -> None:
        referrals.add(conn, request)
        self.dispatcher.signal(conn, WakeupTopic.REFERRAL, self.account)

    def _store_answer(self, conn: Connection, request_id: str, answer: str) -> None:
        referrals.answer(conn, request_id, answer)
        self.dispatcher.signal(conn, WakeupTopic.REFERRAL, request_id)


async def _run_request(request: LeaderRequest, methods: Mapping[str, RemoteMethod]) -> str:
    """Call the requested method, and return its result or its error as JSON."""
    method = request.method
    try:
        encoded = json.loads(request.arguments)
        arguments = {name: _decoder(method, name).validate_python(value) for name, value in encoded.items()}
        bound = inspect.signature(_DECLARATIONS[method]).bind(None, **arguments)
        return _to_json({"value": await methods[method](*bound.args[1:], **bound.kwargs)})
    except RateLimited as limited:
        return _to_json({"limited": limited.seconds})
    except Refused as refusal:
        return _to_json({"refused": str(refusal)})
    except Unreachable as error:
        return _to_json({"cause": str(error), "seconds": error.seconds, "lasting": error.lasting})
    except Exception:
        log.exception("another replica's question crashed", account=request.account, method=method)
        return _to_json({"cause": "something went wrong in the replica that is connected"})


@cache
def _decoder(method: str, parameter: str) -> TypeAdapter[Any]:
    """Return the decoder for one of a method's parameters, or for its result if `parameter` is "return"."""
    hint = get_type_hints(_DECLARATIONS[method])[parameter]
    return TypeAdapter(list[str] if hint == Collection[str] else hint)


def _to_json(value: object) -> str:
    return json.dumps(value, default=_to_builtin)


def _to_builtin(value: Any) -> object:
    if is_dataclass(value):
        return values_of(value)
    return dict(value) if isinstance(value, Mapping) else list(value)
