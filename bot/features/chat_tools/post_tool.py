"""The tool that posts in another place, or to a person."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher, WakeupTopic
from agent.sessions.steering import SteeringService
from agent.tools.base import ApprovalRequired, Caller, CallPreview, Tool, ToolError, TransactionContext
from agent.tools.decorator import tool
from agent.util.formatting import code_block, escape_markdown, one_line
from agent.util.model_texts import TOOL_AUTHOR
from bot.config.place_settings import PlaceSettings, settings_for_place
from bot.features.chat_tools.recipients import RecipientFinder
from bot.runtime.places.audience import who_cannot_read
from bot.runtime.places.finder import ChatPlace, PlaceFinder, split_name
from bot.runtime.run_support import own_post_note
from channels.base import ChannelError, Refused
from channels.history import PlaceVisibility
from storage.engine.database import Database
from storage.queries import outbox, sessions
from storage.records import InputMode, OutboxEntry, PendingMessage, Person, PostContent, PostKind, Thread, ThreadBinding
from storage.schema.columns import new_id

MAX_CHARS = 8000
CONFIRM_SECONDS = 20.0

_LEAVES = ApprovalRequired("This leaves this conversation, for others to read.")


@dataclass(frozen=True)
class PostMessageTool:
    db: Database
    dispatcher: Dispatcher
    places: PlaceFinder
    people: RecipientFinder
    settings: Mapping[str, PlaceSettings]

    def tool(self) -> Tool:
        def preview(context: TransactionContext, place: str, text: str) -> CallPreview:
            person = self.people.find(context.writer.conn, context.writer.session, place)
            if person:
                to = f"a DM to {person.name} ({person.id})"
            elif account := self.places.account_for(place, context.writer.session.account):
                to = f"{one_line(split_name(place)[1], 200)} on {account.capitalize()}"
            else:
                raise ToolError(f"Nothing was posted: the platform of {place} is not configured.")
            lead = escape_markdown(f"To {to}, on behalf of {context.turn.requester.name}:")
            return CallPreview(f"{lead}\n\n{code_block(text)}", ("text",), basis=lead)

        @tool(read_only=False, preview=preview, caution=lambda *_, **__: _LEAVES)
        async def post_message(
            caller: Caller,
            place: Annotated[str, Field(pattern=r"\S", description="#name, matrix:#name, or @Name for a DM")],
            text: Annotated[str, Field(pattern=r"\S", max_length=MAX_CHARS)],
        ) -> str:
            """Post a message in another channel or to a person, on the requester's behalf."""
            person = await self.db.read(self.people.find, caller.session, place)
            try:
                to = await (self._direct(caller, person) if person else self._shared(caller, place))
                names = await to.group_channel.place_names(to.id, titles=False) if person else ()
            except ChannelError as error:
                raise ToolError(f"Nothing was posted to {place}: {error}.") from None
            sender = caller.authors[0]
            content = PostContent(
                f"On behalf of **{escape_markdown(sender.name)}**:\n\n{text}", f"Sent for {sender.name} ({sender.id})"
            )
            post = OutboxEntry(new_id(), Thread(to.account, to.id), PostKind.REPLY, content, time.time())
            await self.db.write(self._add, post, person, names)
            return await self._outcome(to, post)

        return post_message

    async def _direct(self, caller: Caller, person: Person) -> ChatPlace:
        """The bot opens no DM with someone who could not answer it there."""
        directory, refusal = self.places.directory, Refused("their platform is not configured")
        for account in self.places.accounts(caller.session.account, person.id.partition(":")[0]):
            channel = self.places.channels[account]
            try:
                profile = await channel.profile("", person.id)
                if profile.gone or not directory.admits(Person(person.id, profile.name, profile.guest)):
                    raise Refused("they have no access to me")
                return ChatPlace(channel, await ChatPlace(channel, "").group_channel.open_direct(person.id, "") or "")
            except Refused as error:
                refusal = error
        raise refusal

    async def _shared(self, caller: Caller, name: str) -> ChatPlace:
        meant = await self.places.find_by_name(name, caller.session.account)
        open_ = [each for each in meant[:20] if await self._may_post(caller.authors, each)]
        if len(open_) > 1:
            raise Refused(f"several have that name; give one of {', '.join(each.name for each in open_)}")
        if not open_:
            raise Refused(
                "I am not in it, or it is private and the requester is not known to be in it. Another platform's place "
                "begins with slack: or matrix:, and an operator links a person's accounts under [people]"
            )
        return open_[0]

    async def _may_post(self, authors: Sequence[Person], place: ChatPlace) -> bool:
        """Nobody gets into a private place through the bot, and no guest into any that is not theirs."""
        directory, place_info = self.places.directory, await place.archive.place_info(place.id)
        free = place_info.open_to > PlaceVisibility.MEMBERS
        doubtful = [each for each in authors if not (each.automatic or directory.is_admin(each))]
        ids = [each.id for each in doubtful if each.guest or not free]
        return await self.places.is_allowed(place) and not (
            ids and await who_cannot_read(place, place_info, ids, directory)
        )

    def _add(self, conn: Connection, post: OutboxEntry, person: Person | None, names: tuple[str, ...]) -> None:
        outbox.add(conn, post)
        self.dispatcher.signal(conn, WakeupTopic.OUTBOX, post.thread.account)
        if not person:
            return
        # In a DM, people answer under the last message, so its session must know of this one.
        if not (binding := sessions.get_binding(conn, post.thread)):
            place = settings_for_place(self.settings, names)
            fields = {"agent": place.agent, "project": place.project or "", "places": names, "direct_with": person.id}
            binding = ThreadBinding(sessions.create(conn, post.thread, post.created_at, **fields).id, person.id)
            sessions.bind(conn, post.thread, binding)
        told = PendingMessage(0, TOOL_AUTHOR, own_post_note(post.content.text), InputMode.CONTEXT, post.created_at)
        SteeringService(self.dispatcher).submit(conn, binding.session_id, told)

    async def _outcome(self, to: ChatPlace, post: OutboxEntry) -> str:
        with suppress(TimeoutError, ChannelError):
            async with asyncio.timeout(CONFIRM_SECONDS):
                while (fate := await self.db.read(outbox.delivery_result, post.marker)) is None:
                    await asyncio.sleep(0.1)
                if not fate.ref:
                    raise ToolError(f"Nothing was posted: {fate.refusal}.")
                return f"Posted: {await to.archive.link(to.id, fate.ref)}"
        return "It is queued, and is posted as soon as the platform takes it. Do not send it again."
