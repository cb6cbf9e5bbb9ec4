"""Puts a question about a platform to the replica that is connected to it. Only that one has Matrix's keys."""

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

Method = Callable[..., Awaitable[Any]]

OF_CHANNEL = (
    Channel.profile,
    GroupChannel.place_names,
    GroupChannel.find_place,
    GroupChannel.open_direct,
    HasUserGroups.groups,
)
OF_ARCHIVE = tuple(each for each in vars(HistoryReader).values() if inspect.iscoroutinefunction(each))
"""All of these may be asked twice, as they are when the holder dies."""
MAX_VACANT_POLLS = 3
"""A referral fails once it has found the account without a holder so often, a second apart."""
STALE_SECONDS = 600

_DECLARED: dict[str, Any] = {each.__name__: each for each in (*OF_CHANNEL, *OF_ARCHIVE)}


@dataclass(frozen=True)
class LeaderRpc:
    account: str
    db: Database
    dispatcher: Dispatcher
    is_held: Callable[[], bool]
    """By anyone."""

    async def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(_DECLARED[method]).bind(None, *args, **kwargs).arguments
        del arguments["self"]
        try:
            answer = await self._answer_to(
                LeaderRequest(new_id(), self.account, method, _written(arguments), time.time())
            )
        except StorageError as error:
            raise Unreachable(f"the database is out of reach: {error}") from None
        match json.loads(answer):
            case {"value": value}:
                return _shape(method, "return").validate_python(value)
            case {"limited": seconds}:
                raise RateLimited(seconds)
            case {"refused": cause}:
                raise Refused(cause)
            case fault:
                raise Unreachable(fault["cause"], fault.get("seconds"), lasting=fault.get("lasting", True))

    async def _answer_to(self, referral: LeaderRequest) -> str:
        with self.dispatcher.listen(referral.id, WakeupTopic.REFERRAL) as wakeup:
            await self.db.write(self._and_ring, self.account, referrals.add, referral)
            try:
                vacant = 0
                while vacant < MAX_VACANT_POLLS:
                    await wakeup.wait(1)
                    if not (stored := await self.db.read(referrals.get, referral.id)):
                        break
                    if stored.answer:
                        return stored.answer
                    vacant += not self.is_held()
                raise Unreachable(f"no replica is connected to {self.account}")
            finally:
                await self.db.write(referrals.remove, referral.id)

    async def serve(self, methods: Mapping[str, Method]) -> None:
        in_hand: set[str] = set()
        with self.dispatcher.listen(self.account, WakeupTopic.REFERRAL) as wakeup:
            async with asyncio.TaskGroup() as group:
                while True:
                    # Taken before the read, which may still show one that is answered meanwhile.
                    busy = set(in_hand)
                    with suppress(StorageError):
                        for each in await self.db.read(referrals.unanswered, self.account):
                            if each.id not in busy:
                                in_hand.add(each.id)
                                group.create_task(self._see_to(each, methods, in_hand))
                        if not await wakeup.wait(SWEEP_SECONDS):
                            await self.db.write(referrals.prune, time.time() - STALE_SECONDS)
                        continue
                    await asyncio.sleep(1)

    async def _see_to(self, referral: LeaderRequest, methods: Mapping[str, Method], in_hand: set[str]) -> None:
        answer = await _answer(referral, methods)
        with suppress(StorageError):
            await self.db.write(self._and_ring, referral.id, referrals.answer, referral.id, answer)
        in_hand.remove(referral.id)

    def _and_ring(self, conn: Connection, key: str, write: Callable[..., None], *arguments: object) -> None:
        write(conn, *arguments)
        self.dispatcher.signal(conn, WakeupTopic.REFERRAL, key)


async def _answer(referral: LeaderRequest, methods: Mapping[str, Method]) -> str:
    method = referral.method
    try:
        given = {name: _shape(method, name).validate_python(v) for name, v in json.loads(referral.arguments).items()}
        bound = inspect.signature(_DECLARED[method]).bind(None, **given)
        return _written({"value": await methods[method](*bound.args[1:], **bound.kwargs)})
    except RateLimited as limited:
        return _written({"limited": limited.seconds})
    except Refused as refusal:
        return _written({"refused": str(refusal)})
    except Unreachable as error:
        return _written({"cause": str(error), "seconds": error.seconds, "lasting": error.lasting})
    except Exception:
        log.exception("another replica's question crashed", account=referral.account, method=method)
        return _written({"cause": "something went wrong in the replica that is connected"})


@cache
def _shape(method: str, name: str) -> TypeAdapter[Any]:
    hint = get_type_hints(_DECLARED[method])[name]
    return TypeAdapter(list[str] if hint == Collection[str] else hint)


def _written(value: object) -> str:
    def plain(each: Any) -> object:
        return values_of(each) if is_dataclass(each) else dict(each) if isinstance(each, Mapping) else list(each)

    return json.dumps(value, default=plain)
