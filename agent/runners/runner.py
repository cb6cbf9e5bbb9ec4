"""The tool that gives a session's new messages to its runner, and lasts until that has answered."""

import asyncio
import base64
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from acp import schema
from sqlalchemy import Connection

from agent import wording
from agent.context.history import MAX_MESSAGES, MAX_PICTURES
from agent.context.sizes import BYTES_PER_TOKEN
from agent.files.converter import media_type_of
from agent.runners import briefing
from agent.runners.hearing import MAX_ANSWER_CHARS, Hearing
from agent.runners.link import Declined, Fault, Link
from agent.runners.pool import Pool
from agent.runners.process import Launch
from agent.runners.settings import RunnerSettings
from agent.runners.usher import FINISHED, TOOL
from agent.tools.contract import Caller, CutOff, Stage, Tool, ToolError
from storage import messages, runner_sessions, sessions
from storage.blobs import Blobs
from storage.database import Database, StorageError
from storage.records import Message, Session, Usage
from storage.runner_sessions import RunnerSession
from storage.screening import screened_message

_CUT = {
    "max_tokens": "Cut short at the runner's limit on tokens.",
    "max_turn_requests": "Cut short at the runner's limit on steps.",
    "refusal": "The runner declined to go on.",
    "cancelled": "The runner broke off.",
}


@dataclass(frozen=True)
class Runner:
    agent: str
    settings: RunnerSettings
    pool: Pool
    launch_for: Callable[[Caller], Awaitable[Launch]]
    db: Database
    blobs: Blobs

    @property
    def tool(self) -> Tool:
        parameters = {"type": "object", "properties": {"request": {"type": "string"}}}
        description, seconds = f"Give the request to {self.settings.label}.", self.settings.timeout
        return Tool(TOOL, description, parameters, False, self._run, seconds, in_project=True, harmless=True)

    async def _run(self, _: dict[str, Any], caller: Caller) -> str:
        assert caller.stage
        session, launch = caller.session, await self.launch_for(caller)
        path, stored = await self.db.read(self._recall, caller, str(launch.folder))

        def fits(link: Link) -> bool:
            """Another replica may have carried the session on."""
            same = (link.settings, link.launch) == (self.settings, launch)
            return same and (link.their_id, link.heard_to) == (stored.their_id, stored.heard_to)

        try:
            with self.pool.lent(self.agent, session.id, new := Link(self.settings, launch), fits) as link:
                if link is new and not await link.open(stored.their_id):
                    stored = replace(stored, their_id=link.their_id, heard_to=0)
                blocks, stored = await self._brief(link, caller.stage, path, stored)
                await self._store(session, link, stored)
                return await self._prompt(link, blocks, Hearing(caller, caller.stage), stored)
        except Fault as fault:
            raise ToolError(f"The runner {self.settings.label} did not get the request, because {fault}.") from None

    def _recall(self, conn: Connection, caller: Caller, folder: str) -> tuple[list[Message], RunnerSession]:
        """The runner begins afresh if it knows what the session no longer has, or what this turn may not see."""
        session, may_see = caller.session, partial(caller.provenance.may_see, conn)
        whole, stored = messages.path(conn, session.leaf_id, MAX_MESSAGES), runner_sessions.get(conn, session.id)
        path = [screened_message(each, may_see) for each in whole]
        ours = stored and (stored.runner, stored.folder) == (self.agent, folder) and path == whole
        if stored and ours and path[0].id <= stored.heard_to and stored.heard_to not in (each.id for each in path):
            ours = False
        return path, stored if stored and ours else RunnerSession(session.id, self.agent, "", folder, 0)

    async def _brief(
        self, link: Link, stage: Stage, path: Sequence[Message], stored: RunnerSession
    ) -> tuple[list[Any], RunnerSession]:
        # A request that never reached it has had its failure notice, and must not be carried out now.
        start = briefing.begins_at(path)
        new = briefing.unheard(path, start)
        missed = [each for each in path if stored.heard_to < each.id <= start and (each.author or not stored.heard_to)]
        if stored.heard_to and briefing.is_command(new, self._offers(link, stored)):
            return [schema.TextContentBlock(type="text", text=new[-1].text)], replace(stored, heard_to=path[-1].id)
        sees = link.abilities.prompt_capabilities and link.abilities.prompt_capabilities.image
        keys = [file.picture for each in new for file in each.files if file.picture and sees][-MAX_PICTURES:]
        pictures = await asyncio.to_thread(self._pictures, keys)
        lead = "" if stored.heard_to else briefing.opening(await stage.instructions())
        heard = (wording.as_heard(each, pictures) for each in new)
        text = wording.paragraphs(lead, link.launch.note, briefing.recap(missed), *heard)
        blocks = [schema.TextContentBlock(type="text", text=text), *pictures.values()]
        return blocks, replace(stored, heard_to=path[-1].id)

    async def _prompt(self, link: Link, blocks: list[Any], hearing: Hearing, stored: RunnerSession) -> str:
        began, dollars, answer = time.time(), link.dollars, None
        link.heard_to = stored.heard_to
        try:
            answer = await link.prompt(blocks, hearing)
        except Fault as fault:
            if isinstance(fault, Declined) and not hearing.began:
                raise ToolError(f"The runner {self.settings.label} did no work, because {fault}.") from None
            raise CutOff(str(fault)) from None
        finally:
            counts = (len(blocks[0].text), hearing.chars)
            hearing.stage.spend(self._usage(began, answer, counts, link.dollars - dollars))
        hearing.finish()
        if " ".join(self._offers(link, stored)) != stored.offers:
            await self._store(hearing.caller.session, link, stored, must=False)
        if hearing.chars > MAX_ANSWER_CHARS:
            return f"Cut short at {MAX_ANSWER_CHARS:,} characters."
        return _CUT.get(answer.stop_reason, FINISHED)

    async def _store(self, session: Session, link: Link, stored: RunnerSession, *, must: bool = True) -> None:
        def save(conn: Connection) -> bool:
            if ours := sessions.lock(conn, session.id).epoch == session.epoch:
                runner_sessions.save(conn, replace(stored, offers=" ".join(self._offers(link, stored))))
            return ours

        try:
            saved = await self.db.write(save)
        except StorageError:
            saved = False
        if must and not saved:
            raise Fault("the bot could not store that it was sending it")

    def _offers(self, link: Link, stored: RunnerSession) -> list[str]:
        return briefing.offered(
            stored.offers.split() if link.commands is None else link.commands, self.settings.commands
        )

    def _pictures(self, keys: Sequence[str]) -> dict[str, schema.ImageContentBlock]:
        return {
            key: schema.ImageContentBlock(
                type="image", data=base64.b64encode(data).decode(), mime_type=media_type_of(data)
            )
            for key, data in self.blobs.read_all(keys).items()
        }

    def _usage(self, began: float, answer: schema.PromptResponse | None, chars: tuple[int, int], usd: float) -> Usage:
        """Where it reports no tokens, all that can be counted is what went to and fro."""
        now = time.time()
        used = Usage(now, "turn", TOOL, self.settings.label, "done" if answer else "failed", now - began)
        used = replace(used, usd=usd if 0 < usd < float("inf") else None)
        if not (told := answer and answer.usage):
            sent, got = (round(each / BYTES_PER_TOKEN) for each in chars)
            return replace(used, input_tokens=sent, output_tokens=got, estimated=True)
        tokens = (
            max(told.total_tokens - told.output_tokens, told.input_tokens),
            told.cached_read_tokens or 0,
            told.output_tokens,
        )
        sent, cached, got = (min(each, 2**31 - 1) for each in tokens)
        return replace(used, input_tokens=sent, cached_tokens=cached, output_tokens=got)
