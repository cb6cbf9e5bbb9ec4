"""The `runner` tool, which sends a session's new messages to its runner and waits for the answer."""

import asyncio
import base64
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from acp import schema
from sqlalchemy import Connection

from agent.context.history import MAX_MESSAGES, MAX_PICTURES
from agent.context.sizes import BYTES_PER_TOKEN
from agent.files.converter_child import media_type_of
from agent.profiles.runner_settings import RunnerSettings
from agent.projects.workdir_manager import WorkdirManager
from agent.tools.base import Caller, CutOff, NestedAgentHost, ResultWithFacts, Tool, ToolError
from agent.util import formatting, model_texts
from bot.features.runners import prompt_builder, store
from bot.features.runners.acp_connection import AcpAgentDeclinedError, AcpAgentError, AcpConnection
from bot.features.runners.event_handler import MAX_ANSWER_CHARS, AcpEventHandler
from bot.features.runners.model_adapter import RUNNER_TOOL
from bot.features.runners.runner_launcher import RunnerLauncher
from bot.features.runners.runner_pool import RunnerPool
from bot.features.runners.store import RunnerSession
from storage.engine.database import Database, StorageError
from storage.files.blobs import BlobStore
from storage.queries import messages, sessions
from storage.records import Message, ModelUsage, ResultFacts, Session
from storage.records.redaction import redact_message

_MAX_TOKENS = 2**31 - 1
"""The largest count that the database's columns hold."""
_STOP_NOTICES = {
    "max_tokens": "Cut short at the runner's limit on tokens.",
    "max_turn_requests": "Cut short at the runner's limit on steps.",
    "refusal": "The runner declined to go on.",
    "cancelled": "The runner broke off.",
}


@dataclass(frozen=True, kw_only=True)
class RunnerTool:
    """Hands one agent's requests to its runner. One call lasts until the runner has answered."""

    agent: str
    pool: RunnerPool
    launcher: RunnerLauncher
    workdirs: WorkdirManager
    homes: Path
    """The parent of all runners' home folders."""
    db: Database
    blobs: BlobStore

    @property
    def settings(self) -> RunnerSettings:
        return self.launcher.settings

    @property
    def tool(self) -> Tool:
        return Tool(
            name=RUNNER_TOOL,
            description=f"Give the request to {self.settings.label}.",
            parameters={"type": "object", "properties": {"request": {"type": "string"}}},
            read_only=False,
            run=self._run,
            timeout=self.settings.timeout,
            in_project=True,
            allowed_by_default=True,
        )

    async def _run(self, _: dict[str, Any], caller: Caller) -> str | ResultWithFacts:
        assert caller.stage
        launch = await self.launcher.plan_launch(
            await self.workdirs.open_for_call(caller),
            self.homes / caller.session.family / self.agent,
            self.workdirs.git_mounts(caller.session.project),
        )
        path, stored = await self.db.read(self._load, caller, str(launch.folder))

        def is_reusable(connection: AcpConnection) -> bool:
            """Whether the process is up to date. Another replica may have continued the session meanwhile."""
            return (
                connection.settings == self.settings
                and connection.launch == launch
                and connection.acp_session_id == stored.their_id
                and connection.sent_up_to == stored.heard_to
            )

        new = AcpConnection(self.settings, launch)
        try:
            with self.pool.borrow(self.agent, caller.session.id, new, is_reusable) as connection:
                if connection is new and not await connection.open(stored.their_id):
                    stored = replace(stored, their_id=connection.acp_session_id, heard_to=0)
                blocks = await self._build_prompt(connection, caller.stage, path, stored)
                stored = replace(stored, heard_to=path[-1].id)
                if not await self._save(caller.session, connection, stored):
                    raise AcpAgentError("the bot could not store that it was sending it")
                handler = AcpEventHandler(caller=caller, stage=caller.stage)
                return await self._send_prompt(connection, blocks, handler, stored)
        except AcpAgentError as error:
            raise ToolError(f"The runner {self.settings.label} did not get the request, because {error}.") from None

    def _load(self, conn: Connection, caller: Caller, folder: str) -> tuple[list[Message], RunnerSession]:
        """Return the session's messages as this turn may see them, and the record of the runner's own session.

        The record is a fresh one if the runner knows messages that were undone, or that this turn may not see.
        """
        session = caller.session
        unscreened = messages.path(conn, session.leaf_id, MAX_MESSAGES)
        stored = store.get(conn, session.id)
        may_see = partial(caller.provenance.may_see, conn)
        path = [redact_message(message, may_see) for message in unscreened]
        if stored and stored.runner == self.agent and stored.folder == folder and path == unscreened:
            was_undone = path[0].id <= stored.heard_to and all(message.id != stored.heard_to for message in path)
            if not was_undone:
                return path, stored
        return path, RunnerSession(session_id=session.id, runner=self.agent, their_id="", folder=folder, heard_to=0)

    async def _build_prompt(
        self, connection: AcpConnection, stage: NestedAgentHost, path: Sequence[Message], stored: RunnerSession
    ) -> list[Any]:
        """Return the prompt's content blocks: its text, and then its pictures."""
        is_first = not stored.heard_to
        last_answer = prompt_builder.last_answer_id(path)
        new = prompt_builder.messages_after(path, last_answer)
        if not is_first and prompt_builder.is_runner_command(new, self._commands(connection, stored)):
            return [schema.TextContentBlock(type="text", text=new[-1].text)]
        # An earlier request that never reached the runner has had its failure notice, and must not be carried out now.
        missed = [
            message for message in path if stored.heard_to < message.id <= last_answer and (message.author or is_first)
        ]
        accepted = connection.capabilities.prompt_capabilities
        keys = [
            file.picture for message in new for file in message.files if file.picture and accepted and accepted.image
        ]
        pictures = await asyncio.to_thread(self._load_pictures, keys[-MAX_PICTURES:])
        text = formatting.paragraphs(
            prompt_builder.opening_text(await stage.instructions()) if is_first else "",
            connection.launch.note,
            prompt_builder.recap_text(missed),
            *(model_texts.render_message(message, pictures) for message in new),
        )
        return [schema.TextContentBlock(type="text", text=text), *pictures.values()]

    async def _send_prompt(
        self, connection: AcpConnection, blocks: list[Any], handler: AcpEventHandler, stored: RunnerSession
    ) -> str | ResultWithFacts:
        started_at = time.time()
        cost_before = connection.cost_usd
        answer = None
        connection.sent_up_to = stored.heard_to
        try:
            answer = await connection.prompt(blocks, handler)
        except AcpAgentError as error:
            if isinstance(error, AcpAgentDeclinedError) and not handler.has_started_work:
                raise ToolError(f"The runner {self.settings.label} did no work, because {error}.") from None
            raise CutOff(str(error)) from None
        finally:
            usage = self._usage(started_at, answer, connection.cost_usd - cost_before)
            handler.stage.record_usage(_with_tokens(usage, answer, len(blocks[0].text), handler.chars))
        handler.finish()
        if " ".join(self._commands(connection, stored)) != stored.offers:
            await self._save(handler.caller.session, connection, stored)
        notice = _STOP_NOTICES.get(answer.stop_reason)
        if handler.chars > MAX_ANSWER_CHARS:
            notice = f"Cut short at {MAX_ANSWER_CHARS:,} characters."
        return ResultWithFacts(notice, ResultFacts(cause=notice)) if notice else "It has finished."

    async def _save(self, session: Session, connection: AcpConnection, stored: RunnerSession) -> bool:
        """Store the record with the runner's commands. False if that fails, or this process has lost the session."""

        def save(conn: Connection) -> bool:
            if sessions.lock(conn, session.id).epoch != session.epoch:
                return False
            store.save(conn, replace(stored, offers=" ".join(self._commands(connection, stored))))
            return True

        try:
            return await self.db.write(save)
        except StorageError:
            return False

    def _commands(self, connection: AcpConnection, stored: RunnerSession) -> list[str]:
        announced = stored.offers.split() if connection.commands is None else connection.commands
        return prompt_builder.allowed_commands(announced, self.settings.commands)

    def _load_pictures(self, keys: Sequence[str]) -> dict[str, schema.ImageContentBlock]:
        return {
            key: schema.ImageContentBlock(
                type="image", data=base64.b64encode(data).decode(), mime_type=media_type_of(data)
            )
            for key, data in self.blobs.read_all(keys).items()
        }

    def _usage(self, started_at: float, answer: schema.PromptResponse | None, usd: float) -> ModelUsage:
        now = time.time()
        return ModelUsage(
            at=now,
            purpose="turn",
            upstream=RUNNER_TOOL,
            model=self.settings.label,
            outcome="done" if answer else "failed",
            seconds=now - started_at,
            usd=usd if 0 < usd < float("inf") else None,
        )


def _with_tokens(
    usage: ModelUsage, answer: schema.PromptResponse | None, chars_sent: int, chars_received: int
) -> ModelUsage:
    """Add the tokens that the runner reports. If it reports none, estimate them from the text that was exchanged."""
    reported = answer.usage if answer else None
    if not reported:
        return replace(
            usage,
            input_tokens=round(chars_sent / BYTES_PER_TOKEN),
            output_tokens=round(chars_received / BYTES_PER_TOKEN),
            estimated=True,
        )
    input_tokens = max(reported.total_tokens - reported.output_tokens, reported.input_tokens)
    return replace(
        usage,
        input_tokens=min(input_tokens, _MAX_TOKENS),
        cached_tokens=min(reported.cached_read_tokens or 0, _MAX_TOKENS),
        output_tokens=min(reported.output_tokens, _MAX_TOKENS),
    )
