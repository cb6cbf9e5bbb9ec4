"""One runner's process with its one session, from the handshake to its end."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Protocol, TypeVar, cast

import acp
import structlog
from acp import schema
from acp.client.connection import ClientSideConnection
from pydantic import ValidationError

from agent.duration import spoken
from agent.runners.process import GARBAGE, Launch, Pipes, spawned
from agent.runners.settings import RunnerSettings
from agent.sandbox.contract import Unavailable

log = structlog.get_logger()

T = TypeVar("T")
CANCEL_SECONDS = 3.0
"""How long a runner gets to stop by itself."""
REFUSED = schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
_SIGN_IN = -32000


class Fault(Exception):
    """The message says what the runner did, in none of its own words."""


class Declined(Fault):
    """It answered with an error."""


class Hearer(Protocol):
    def hear(self, update: object) -> None: ...

    async def permit(
        self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]
    ) -> schema.RequestPermissionResponse: ...


class Link:
    _pipes: Pipes
    _agent: ClientSideConnection

    def __init__(self, settings: RunnerSettings, launch: Launch) -> None:
        self.settings, self.launch = settings, launch
        self.their_id, self.heard_to = "", 0
        self.commands: list[str] | None = None
        self.abilities = schema.AgentCapabilities()
        self.dollars = 0.0
        """What it says that its session has cost."""
        self.idle_since: float | None = None
        self._retired = False
        self._hearer: Hearer | None = None
        self._spawned: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._asking: set[asyncio.Task[Any]] = set()

    @property
    def alive(self) -> bool:
        return self._spawned.done() and not self._spawned.result() and not (self._retired or self._pipes.gone.is_set())

    @property
    def last_words(self) -> str:
        """For an operator."""
        said = not self._spawned.result() and self._pipes.last_words
        return f". It said: {said}" if said else ""

    async def run(self) -> None:
        """Until it ends, breaks the protocol, has been idle for too long or is cancelled."""
        try:
            async with spawned(self.launch, self.settings) as self._pipes:
                self._agent = ClientSideConnection(cast(acp.Client, self), self._pipes)
                self._spawned.set_result("")
                try:
                    await self._until_useless()
                finally:
                    await self._agent.close()
        except (OSError, ValueError, Unavailable) as error:
            if not self._spawned.done():
                self._spawned.set_result(f"it can't be started: {getattr(error, 'strerror', None) or error}")
        finally:
            if not self._spawned.done():
                self._spawned.set_result("the bot is stopping")

    async def open(self, their_id: str) -> bool:
        """Whether it has that session again. If not, it has a new one."""
        if fault := await asyncio.shield(self._spawned):
            raise Fault(fault)
        try:
            async with asyncio.timeout(self.settings.start_timeout):
                return await self._open(their_id)
        except TimeoutError:
            printed = f", and {GARBAGE}" if self._pipes.strays else ""
            self._pipes.give_up(f"it did not answer within {spoken(self.settings.start_timeout)}{printed}")
            raise Fault(self._pipes.cause) from None

    async def prompt(self, blocks: list[Any], hearer: Hearer) -> schema.PromptResponse:
        self._hearer = hearer
        answer = asyncio.create_task(self._ask(self._agent.prompt(session_id=self.their_id, prompt=blocks)))
        try:
            return await asyncio.shield(answer)
        finally:
            self._hearer = None
            for task in self._asking:
                task.cancel()
            if not answer.done():
                await self._cancel(answer)
            await asyncio.gather(answer, *self._asking, return_exceptions=True)

    # What the runner asks of its client

    async def session_update(self, session_id: str, update: object, **_: object) -> None:
        if isinstance(update, schema.AvailableCommandsUpdate):
            self.commands = [each.name for each in update.available_commands]
        elif isinstance(update, schema.UsageUpdate) and update.cost and update.cost.currency == "USD":
            self.dollars = update.cost.amount
        elif self._hearer and session_id == self.their_id:
            self._hearer.hear(update)

    async def request_permission(
        self, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: object
    ) -> schema.RequestPermissionResponse:
        if not self._hearer:
            return REFUSED
        self._asking.add(task := asyncio.create_task(self._hearer.permit(tool_call, options)))
        task.add_done_callback(self._asking.discard)
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()  # The runner may have taken its request back.
        return REFUSED if task.cancelled() else task.result()

    async def _open(self, their_id: str) -> bool:
        us = schema.Implementation(name="threadhand", version="1")
        hello = await self._ask(self._agent.initialize(protocol_version=acp.PROTOCOL_VERSION, client_info=us))
        if hello.protocol_version != acp.PROTOCOL_VERSION:
            raise Fault(f"it speaks version {hello.protocol_version} of the protocol, and I speak version 1")
        self.abilities = hello.agent_capabilities or self.abilities
        self.their_id, cwd, loaded = their_id, self.launch.seen_as, False
        if their_id and self.abilities.load_session:
            with suppress(Declined):
                await self._ask(self._agent.load_session(cwd=cwd, session_id=their_id))
                loaded = True
        if not loaded:
            self.their_id = (await self._ask(self._agent.new_session(cwd=cwd))).session_id
        if mode := self.settings.mode:
            try:
                await self._ask(self._agent.set_session_mode(session_id=self.their_id, mode_id=mode))
            except Declined:
                raise Fault(f"it does not take the mode {mode}") from None
        return loaded

    async def _ask(self, request: Coroutine[Any, Any, T]) -> T:
        try:
            return await request
        except ConnectionError:
            with suppress(TimeoutError):
                async with asyncio.timeout(CANCEL_SECONDS):
                    await self._pipes.gone.wait()
            self._pipes.give_up("it stopped reading")
            raise Fault(self._pipes.cause) from None
        except acp.RequestError as error:
            log.warning("a runner answered with an error", runner=self.settings.label, cause=str(error)[:300])
            cause = "it is not signed in" if error.code == _SIGN_IN else "it reported an error, which is in the log"
            raise Declined(cause) from None
        except ValidationError:
            self._pipes.give_up("its answer does not fit the Agent Client Protocol")
            raise Fault(self._pipes.cause) from None

    async def _cancel(self, answer: asyncio.Task[Any]) -> None:
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(CANCEL_SECONDS):
                await self._agent.cancel(session_id=self.their_id)
                await asyncio.wait([answer])
        if not answer.done():
            self._pipes.give_up("it did not stop")

    async def _until_useless(self) -> None:
        limit = self.settings.idle_timeout
        try:
            while (left := (self.idle_since or time.monotonic()) + limit - time.monotonic()) > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(left):
                        await self._pipes.gone.wait()
                    return
        finally:
            self._retired = True
