"""A remote agent as `list_agents` and `invoke_agent` see it. Its card and its answers become text for the model."""

import asyncio
import json
import mimetypes
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote

from a2a.helpers import get_data_parts
from a2a.types import AgentCard, Message, Part, Role, Task, TaskState

from agent.files.file_reader import FileReader
from agent.files.names import safe_name
from agent.tools.base import Caller, CutOff, ResultWithFacts, ToolError
from agent.util.formatting import one_line, paragraphs
from agent.util.secret_redactor import SecretRedactor
from bot.features.remote_agents.a2a_connection import RemoteAgentError, connect
from bot.features.remote_agents.remote_task import (
    CANCEL_SECONDS,
    WAITING_STATES,
    MessageNotAcceptedError,
    RemoteTask,
    TaskOutcomeUnknownError,
)
from bot.features.remote_agents.settings import RemoteAgentSettings
from storage.records import ResultFacts, StoredFile

MAX_SKILLS = 20
MAX_FILES = 5
MAX_CONVERSATION_ID_CHARS = 500
_READ_FILES_SECONDS = 180
_STATE_PHRASES = {
    TaskState.TASK_STATE_INPUT_REQUIRED: "needs to know more. Reply with invoke_agent, in this conversation",
    TaskState.TASK_STATE_AUTH_REQUIRED: "needs someone to sign in or to authorise it, before this conversation goes on",
    TaskState.TASK_STATE_FAILED: "took the task on and failed, perhaps after doing a part of it",
    TaskState.TASK_STATE_CANCELED: "cancelled the task, perhaps after doing a part of it",
    TaskState.TASK_STATE_REJECTED: "declined the task",
}


@dataclass(frozen=True)
class RemoteAgent:
    """An `ExternalAgent` on another server, reached over A2A.

    The bot's secrets are removed from all that it returns.
    """

    name: str
    settings: RemoteAgentSettings
    redact: SecretRedactor
    reader: FileReader
    is_usable = True

    @property
    def timeout_seconds(self) -> float:
        return self.settings.timeout + CANCEL_SECONDS + _READ_FILES_SECONDS

    @property
    def approval_basis(self) -> str:
        return f"{self.settings.url} {self.settings.origin}"

    async def describe(self) -> str:
        try:
            card = await fetch_usable_card(self.settings)
        except RemoteAgentError as error:
            return f"{self.settings.description} (It can't be used now: {self._clean_line(str(error), 300)}.)".strip()
        skills = [
            f"  - {self._clean_line(f'{skill.name}: {skill.description}', 300)}" for skill in card.skills[:MAX_SKILLS]
        ]
        return "\n".join([self.settings.description or self._clean_line(card.description, 500), *skills])

    async def invoke(self, message: str, conversation: str, caller: Caller) -> ResultWithFacts:
        context_id, _, task_id = map(unquote, conversation.partition("/"))
        try:
            async with connect(self.settings) as connection:
                answer = await RemoteTask(connection).run(message, context_id, task_id)
        except MessageNotAcceptedError as error:
            raise ToolError(f"{self.name} did not take the message: {self._clean_line(str(error), 500)}.") from None
        except TaskOutcomeUnknownError as error:
            raise CutOff(self._clean_line(str(error), 500)) from None
        return await self._to_result(answer)

    async def _to_result(self, answer: Task | Message) -> ResultWithFacts:
        state = answer.status.state if isinstance(answer, Task) else TaskState.TASK_STATE_COMPLETED
        groups = _part_groups(answer)
        text = await asyncio.to_thread(lambda: self.redact(paragraphs(*map(_join_parts, groups))))
        head = f"{self.name} {_STATE_PHRASES.get(state, 'answered')}{':' if text else ', with no text.'}"
        if state == TaskState.TASK_STATE_REJECTED:
            raise ToolError(paragraphs(head, text))
        file_parts = [part for group in groups for part in group if part.HasField("raw")]
        files = [file for part in file_parts[:MAX_FILES] if (file := await self._store_file(part))]
        omitted_note = f"[Files that are left out, as too many or for holding a secret: {len(file_parts) - len(files)}]"
        conversation = _conversation_id(answer)
        id_line = f"conversation: {conversation}" if conversation else ""
        text = paragraphs(id_line, head, text, omitted_note if len(file_parts) > len(files) else "")
        return ResultWithFacts(text, ResultFacts(names=(conversation,) if conversation else ()), tuple(files))

    async def _store_file(self, part: Part) -> StoredFile | None:
        """Store a file of the answer. Return None if it contains one of the bot's secrets."""
        content = part.raw.decode(errors="replace")
        if await asyncio.to_thread(self.redact, content) != content:
            return None
        media_type = self._clean_line(part.media_type, 100) or "application/octet-stream"
        name = self.redact(part.filename) or f"{self.name}{mimetypes.guess_extension(media_type) or ''}"
        return await self.reader.store_and_read(safe_name(name), media_type, part.raw)

    def _clean_line(self, text: str, max_chars: int) -> str:
        return one_line(self.redact(text[: max_chars * 20]), max_chars)


async def fetch_usable_card(settings: RemoteAgentSettings) -> AgentCard:
    """Fetch the agent's card, and check that a client can be made for it. Raises `RemoteAgentError`."""
    async with connect(settings) as connection:
        card = await connection.fetch_card()
        connection.create_client(card)
    return card


def _conversation_id(answer: Task | Message) -> str:
    """Return the id with which the model can continue this conversation, or "" if it can't."""
    waiting = answer.id if isinstance(answer, Task) and answer.status.state in WAITING_STATES else ""
    ids = f"{quote(answer.context_id, safe='')}/{quote(waiting, safe='')}".removesuffix("/")
    return ids if 0 < len(ids) <= MAX_CONVERSATION_ID_CHARS else ""


def _part_groups(answer: Task | Message) -> list[Sequence[Part]]:
    """Group an answer's parts into paragraphs: one for each artifact, and one for each part of a message."""
    if isinstance(answer, Message):
        return [[part] for part in answer.parts]
    groups: list[Sequence[Part]] = [artifact.parts for artifact in answer.artifacts]
    # Many agents give the same answer both as an artifact and as the status message.
    if answer.status.message.parts not in groups:
        groups += _part_groups(answer.status.message)
    if not groups and answer.history and answer.history[-1].role == Role.ROLE_AGENT:
        return _part_groups(answer.history[-1])
    return groups


def _join_parts(parts: Sequence[Part]) -> str:
    """Return the text of a paragraph. Adjacent text parts are chunks of a stream, so nothing is put between them."""
    pieces = []
    for part in parts:
        if part.HasField("data"):
            pieces.append(f"\n{json.dumps(get_data_parts([part])[0], ensure_ascii=False)}\n")
        elif part.HasField("url"):
            pieces.append(f"\n[A file that was not fetched: {part.url}]\n")
        else:
            pieces.append(part.text)
    return "".join(pieces).strip()
