"""The ACP connection to one runner process and its one session, from the handshake to the end."""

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

from agent.profiles.runner_settings import RunnerSettings
from agent.sandbox.base import CommandStartError
from agent.util.durations import format_duration
from bot.features.runners.runner_process import NOT_ACP_CAUSE, RunnerLaunchSpec, RunnerTransport, spawn_runner

log = structlog.get_logger()

T = TypeVar("T")
CANCEL_SECONDS = 3.0
"""How long a runner gets to stop by itself."""
PERMISSION_REFUSED = schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
_AUTH_REQUIRED_CODE = -32000


class AcpAgentError(Exception):
    """A runner failed. The message says how, and never quotes the runner."""


class AcpAgentDeclinedError(AcpAgentError):
    """A runner answered a request with an error."""


class AcpListener(Protocol):
    """Receives what a runner sends while it works on a prompt."""

    def on_update(self, update: object) -> None:
        """Handle a piece of the answer, or news about a tool call."""

    async def on_permission_request(
        self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]
    ) -> schema.RequestPermissionResponse:
        """Decide whether the runner may make a tool call."""


class AcpConnection:
    """Starts one runner process, opens an ACP session in it, and sends it prompts.

    `run` owns the process, and must be running in another task.
    """

    _transport: RunnerTransport
    _agent: ClientSideConnection

    def __init__(self, settings: RunnerSettings, launch: RunnerLaunchSpec) -> None:
        self.settings = settings
        self.launch = launch
        self.acp_session_id = ""
        self.sent_up_to = 0
        """The id of the last message that this process has been sent."""
        self.commands: list[str] | None = None
        """The commands that the runner has announced, or None if it has not yet."""
        self.capabilities = schema.AgentCapabilities()
        self.cost_usd = 0.0
        """What the runner says that its session has cost so far."""
        self.idle_since: float | None = None
        """None while a request uses the connection."""
        self._is_closing = False
        self._listener: AcpListener | None = None
        self._start_failure: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        """Resolves to "" once the process has started, or to the reason why it has not."""
        self._permission_tasks: set[asyncio.Task[Any]] = set()

    @property
    def is_alive(self) -> bool:
        has_started = self._start_failure.done() and not self._start_failure.result()
        return has_started and not self._is_closing and not self._transport.gone.is_set()

    @property
    def stderr_hint(self) -> str:
        """The runner's last line of standard error, as a sentence to append to a message for an operator."""
        if self._start_failure.result() or not self._transport.last_stderr_line:
            return ""
        return f". It said: {self._transport.last_stderr_line}"

    async def run(self) -> None:
        """Run the process until it ends, breaks the protocol or has been idle for too long, or this is cancelled."""
        try:
            async with spawn_runner(self.launch, self.settings) as self._transport:
                self._agent = ClientSideConnection(cast(acp.Client, self), self._transport)
                self._start_failure.set_result("")
                try:
                    await self._wait_until_gone_or_idle()
                finally:
                    await self._agent.close()
        except (OSError, ValueError, CommandStartError) as error:
            if not self._start_failure.done():
                self._start_failure.set_result(f"it can't be started: {getattr(error, 'strerror', None) or error}")
        finally:
            if not self._start_failure.done():
                self._start_failure.set_result("the bot is stopping")

    async def open(self, acp_session_id: str) -> bool:
        """Load the runner's session with this id, or else create a new one. Return whether it was loaded."""
        if failure := await asyncio.shield(self._start_failure):
            raise AcpAgentError(failure)
        try:
            async with asyncio.timeout(self.settings.start_timeout):
                return await self._handshake(acp_session_id)
        except TimeoutError:
            printed = f", and {NOT_ACP_CAUSE}" if self._transport.stray_lines else ""
            self._transport.mark_gone(
                f"it did not answer within {format_duration(self.settings.start_timeout)}{printed}"
            )
            raise AcpAgentError(self._transport.cause) from None

    async def prompt(self, blocks: list[Any], listener: AcpListener) -> schema.PromptResponse:
        """Send a prompt, and pass the runner's updates to `listener` until it answers.

        A cancellation stops the runner.
        """
        self._listener = listener
        answer = asyncio.create_task(self._request(self._agent.prompt(session_id=self.acp_session_id, prompt=blocks)))
        try:
            return await asyncio.shield(answer)
        finally:
            self._listener = None
            for task in self._permission_tasks:
                task.cancel()
            if not answer.done():
                await self._cancel(answer)
            await asyncio.gather(answer, *self._permission_tasks, return_exceptions=True)

    # The ACP library calls the next two methods when the runner sends a notification or a request.

    async def session_update(self, session_id: str, update: object, **_: object) -> None:
        if isinstance(update, schema.AvailableCommandsUpdate):
            self.commands = [command.name for command in update.available_commands]
        elif isinstance(update, schema.UsageUpdate) and update.cost and update.cost.currency == "USD":
            self.cost_usd = update.cost.amount
        elif self._listener and session_id == self.acp_session_id:
            self._listener.on_update(update)

    async def request_permission(
        self, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: object
    ) -> schema.RequestPermissionResponse:
        if not self._listener:
            return PERMISSION_REFUSED
        task = asyncio.create_task(self._listener.on_permission_request(tool_call, options))
        self._permission_tasks.add(task)
        task.add_done_callback(self._permission_tasks.discard)
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()  # The runner may have taken its request back.
        return PERMISSION_REFUSED if task.cancelled() else task.result()

    async def _handshake(self, acp_session_id: str) -> bool:
        client_info = schema.Implementation(name="threadhand", version="1")
        initialized = await self._request(
            self._agent.initialize(protocol_version=acp.PROTOCOL_VERSION, client_info=client_info)
        )
        if initialized.protocol_version != acp.PROTOCOL_VERSION:
            raise AcpAgentError(
                f"it speaks version {initialized.protocol_version} of the protocol, and I speak version 1"
            )
        self.capabilities = initialized.agent_capabilities or self.capabilities
        self.acp_session_id = acp_session_id
        cwd = self.launch.cwd
        loaded = False
        if acp_session_id and self.capabilities.load_session:
            with suppress(AcpAgentDeclinedError):
                await self._request(self._agent.load_session(cwd=cwd, session_id=acp_session_id))
                loaded = True
        if not loaded:
            self.acp_session_id = (await self._request(self._agent.new_session(cwd=cwd))).session_id
        if mode := self.settings.mode:
            try:
                await self._request(self._agent.set_session_mode(session_id=self.acp_session_id, mode_id=mode))
            except AcpAgentDeclinedError:
                raise AcpAgentError(f"it does not take the mode {mode}") from None
        return loaded

    async def _request(self, request: Coroutine[Any, Any, T]) -> T:
        """Await a request to the runner, and turn every failure into a `AcpAgentError`."""
        try:
            return await request
        except ConnectionError:
            with suppress(TimeoutError):
                async with asyncio.timeout(CANCEL_SECONDS):
                    await self._transport.gone.wait()
            self._transport.mark_gone("it stopped reading")
            raise AcpAgentError(self._transport.cause) from None
        except acp.RequestError as error:
            log.warning("a runner answered with an error", runner=self.settings.label, cause=str(error)[:300])
            cause = (
                "it is not signed in"
                if error.code == _AUTH_REQUIRED_CODE
                else "it reported an error, which is in the log"
            )
            raise AcpAgentDeclinedError(cause) from None
        except ValidationError:
            self._transport.mark_gone("its answer does not fit the Agent Client Protocol")
            raise AcpAgentError(self._transport.cause) from None

    async def _cancel(self, answer: asyncio.Task[Any]) -> None:
        """Ask the runner to stop. If it does not answer in time, its process is ended."""
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(CANCEL_SECONDS):
                await self._agent.cancel(session_id=self.acp_session_id)
                await asyncio.wait([answer])
        if not answer.done():
            self._transport.mark_gone("it did not stop")

    async def _wait_until_gone_or_idle(self) -> None:
        limit = self.settings.idle_timeout
        try:
            while (seconds_left := (self.idle_since or time.monotonic()) + limit - time.monotonic()) > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds_left):
                        await self._transport.gone.wait()
                    return
        finally:
            self._is_closing = True
