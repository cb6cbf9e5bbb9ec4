"""Sends one message to a remote agent, and polls its A2A task until the task ends or waits for a reply."""

import asyncio
import uuid
from contextlib import suppress
from dataclasses import dataclass

from a2a.client import Client
from a2a.types import CancelTaskRequest, GetTaskRequest, Message, Part, Role, SendMessageRequest, Task, TaskState
from a2a.utils import errors

from agent.util.durations import format_duration
from bot.features.remote_agents.a2a_connection import A2A_ERRORS, A2aConnection, RemoteAgentError

CANCEL_SECONDS = 3
POLL_SECONDS = 2
MAX_FAILED_POLLS = 8
WAITING_STATES = (TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED)
_WORKING_STATES = (TaskState.TASK_STATE_UNSPECIFIED, TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)
_REFUSALS = (
    errors.ContentTypeNotSupportedError,
    errors.ExtensionSupportRequiredError,
    errors.InvalidParamsError,
    errors.InvalidRequestError,
    errors.JSONParseError,
    errors.MethodNotFoundError,
    errors.TaskNotFoundError,
    errors.UnsupportedOperationError,
    errors.VersionNotSupportedError,
)
"""The protocol's errors that prove that the agent has rejected a request."""


class MessageNotAcceptedError(Exception):
    """The remote agent has certainly not acted on the message."""


class TaskOutcomeUnknownError(Exception):
    """Contact was lost after the remote agent may have acted on the message."""


@dataclass
class RemoteTask:
    """One message to a remote agent, and the A2A task that results from it."""

    connection: A2aConnection
    _client: Client | None = None
    _sending: asyncio.Task[Task | Message] | None = None

    async def run(self, text: str, context_id: str, task_id: str) -> Task | Message:
        """Send the message and return the agent's answer. After a failure or a stop, the remote task is cancelled.

        Raises `MessageNotAcceptedError` or `TaskOutcomeUnknownError`.
        """
        seconds = self.connection.settings.timeout
        try:
            async with asyncio.timeout(seconds):
                return await self._send_and_poll(text, context_id, task_id)
        except asyncio.CancelledError:
            await self._cancel(wait_for_id=True)
            raise
        except TimeoutError:
            cause = f"it had not answered after {format_duration(seconds)}"
            was_refused = False
        except A2A_ERRORS as error:
            cause = self.connection.describe_failure(error)
            status = self.connection.status
            was_refused = isinstance(error, _REFUSALS) or status in (301, 307, 308, 503) or 400 <= status < 500
        may_have_arrived = self._sending and (self._send_result or (self.connection.sent and not was_refused))
        was_cancelled = await self._cancel(wait_for_id=False)
        if not may_have_arrived:
            raise MessageNotAcceptedError(cause)
        raise TaskOutcomeUnknownError(
            f"{cause}; {'its task is cancelled now' if was_cancelled else 'it may still be at work'}"
        )

    async def _send_and_poll(self, text: str, context_id: str, task_id: str) -> Task | Message:
        client = self.connection.create_client(await self.connection.fetch_card())
        self._client = client
        waiting = await _get_waiting_task(client, task_id) if task_id else None
        message = Message(message_id=str(uuid.uuid4()), role=Role.ROLE_USER, parts=[Part(text=text)])
        message.context_id = context_id
        message.task_id = task_id if waiting else ""
        self.connection.sent = False
        # The shield lets the request finish after a stop, since its answer has the id of the task to cancel.
        self._sending = asyncio.create_task(_send(client, message))
        return await _poll(client, await asyncio.shield(self._sending), waiting)

    @property
    def _send_result(self) -> Task | Message | None:
        """The agent's immediate answer to the message, if one has arrived."""
        sending = self._sending
        if not sending or not sending.done() or sending.cancelled() or sending.exception():
            return None
        return sending.result()

    async def _cancel(self, *, wait_for_id: bool) -> bool:
        """Ask the agent to cancel the task, and return whether it confirms that.

        With `wait_for_id`, first wait for the task's id if that is on its way.
        """
        if not (self._sending and self._client):
            return False
        try:
            with suppress(TimeoutError, *A2A_ERRORS):
                async with asyncio.timeout(CANCEL_SECONDS):
                    if wait_for_id and self.connection.sent:
                        await asyncio.wait([self._sending])
                    if isinstance(task := self._send_result, Task):
                        ended = await self._client.cancel_task(CancelTaskRequest(id=task.id))
                        return bool(ended.status.state == TaskState.TASK_STATE_CANCELED)
        finally:
            self._sending.cancel()
            await asyncio.gather(self._sending, return_exceptions=True)
        return False


async def _send(client: Client, message: Message) -> Task | Message:
    request = SendMessageRequest(message=message)
    request.configuration.history_length = 1
    [response] = [event async for event in client.send_message(request)]
    if response.HasField("task") and not response.task.id:
        raise ValueError("a task has no id")
    return response.task if response.HasField("task") else response.message


async def _poll(client: Client, answer: Task | Message, waiting: Task | None) -> Task | Message:
    """Poll while the task is being worked on. `waiting` is the task as it was before our reply, if we sent one."""
    pause = 0.05
    failures = 0
    while isinstance(answer, Task) and (answer.status.state in _WORKING_STATES or _is_unchanged(answer, waiting)):
        pause = min(pause * 1.5, POLL_SECONDS)
        await asyncio.sleep(pause)
        try:
            answer = await client.get_task(GetTaskRequest(id=answer.id, history_length=1))
            failures = 0
        except A2A_ERRORS as error:
            failures += 1
            if failures >= MAX_FAILED_POLLS or isinstance(error, (RemoteAgentError, *_REFUSALS)):
                raise
            pause *= 2
    return answer


async def _get_waiting_task(client: Client, task_id: str) -> Task | None:
    """Return the task if it still waits for a reply. A finished task takes no message, but its context does."""
    with suppress(errors.TaskNotFoundError):
        task = await client.get_task(GetTaskRequest(id=task_id, history_length=0))
        return task if task.status.state in WAITING_STATES else None
    return None


def _is_unchanged(task: Task, waiting: Task | None) -> bool:
    """Whether the task is still as it was before our reply. A server may answer before it has read the reply."""
    if not waiting:
        return False
    now = task.status
    before = waiting.status
    same_message = not now.HasField("message") or now.message == before.message
    return bool(now.state == before.state and now.timestamp == before.timestamp and same_message)
