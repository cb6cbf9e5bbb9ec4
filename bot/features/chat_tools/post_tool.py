"""The `post_message` tool, which posts in another place or to a person."""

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
from agent.tools.base import ApprovalReason, Caller, CallPreview, Tool, ToolError, TransactionContext
from agent.tools.decorator import tool
from agent.util.formatting import code_block, escape_markdown, one_line
from agent.util.model_texts import TOOL_AUTHOR
from bot.config.place_settings import PlaceSettings, settings_for_place
from bot.features.chat_tools.recipients import RecipientFinder
from bot.runtime.places.audience import who_cannot_read
from bot.runtime.places.finder import ChatPlace, PlaceFinder, split_name
from bot.runtime.run_support import own_post_note
from channels.base import ChannelError, GroupChannel, Refused
from channels.history import PlaceVisibility
from storage.engine.database import Database
from storage.queries import outbox, sessions
from storage.records import InputMode, OutboxEntry, PendingMessage, Person, PostContent, PostKind, Thread, ThreadBinding
from storage.schema.columns import new_id

MAX_CHARS = 8000
CONFIRM_SECONDS = 20.0
"""How long the tool waits for the post to be delivered before it reports it as queued."""

_LEAVES_CONVERSATION = ApprovalReason("This leaves this conversation, for others to read.")


@dataclass(frozen=True, kw_only=True)
class PostMessageTool:
    """Builds `post_message`, which puts a post into the outbox on the requester's behalf."""

    db: Database
    dispatcher: Dispatcher
    places: PlaceFinder
    recipients: RecipientFinder
    place_settings: Mapping[str, PlaceSettings]

    def tool(self) -> Tool:
        def preview(context: TransactionContext, place: str, text: str) -> CallPreview:
            person = self.recipients.find(context.writer.conn, context.writer.session, place)
            if person:
                to = f"a DM to {person.name} ({person.id})"
            elif account := self.places.account_for(place, context.writer.session.account):
                to = f"{one_line(split_name(place)[1], 200)} on {account.capitalize()}"
            else:
                raise ToolError(f"Nothing was posted: the platform of {place} is not configured.")
            lead = escape_markdown(f"To {to}, on behalf of {context.turn.requester.name}:")
            return CallPreview(f"{lead}\n\n{code_block(text)}", ("text",), basis=lead)

        @tool(read_only=False, preview=preview, caution=lambda *_, **__: _LEAVES_CONVERSATION)
        async def post_message(
            caller: Caller,
            place: Annotated[str, Field(pattern=r"\S", description="#name, matrix:#name, or @Name for a DM")],
            text: Annotated[str, Field(pattern=r"\S", max_length=MAX_CHARS)],
        ) -> str:
            """Post a message in another channel or to a person, on the requester's behalf."""
            person = await self.db.read(self.recipients.find, caller.session, place)
            try:
                to = await (self._open_direct(caller, person) if person else self._find_shared_place(caller, place))
                names = await to.group_channel.place_names(to.id, titles=False) if person else ()
            except ChannelError as error:
                raise ToolError(f"Nothing was posted to {place}: {error}.") from None
            sender = caller.authors[0]
            content = PostContent(
                f"On behalf of **{escape_markdown(sender.name)}**:\n\n{text}", f"Sent for {sender.name} ({sender.id})"
            )
            thread = Thread(to.account, to.id)
            post = OutboxEntry(
                marker=new_id(), thread=thread, kind=PostKind.REPLY, content=content, created_at=time.time()
            )
            await self.db.write(self._store, post, person, names)
            return await self._wait_for_delivery(to, post)

        return post_message

    async def _open_direct(self, caller: Caller, person: Person) -> ChatPlace:
        """Open a DM on the first account that can. The bot opens none with someone who could not answer it there."""
        directory = self.places.directory
        refusal = Refused("their platform is not configured")
        for account in self.places.accounts(caller.session.account, person.id.partition(":")[0]):
            channel = self.places.channels[account]
            try:
                profile = await channel.profile("", person.id)
                if profile.gone or not directory.admits(Person(person.id, profile.name, profile.guest)):
                    raise Refused("they have no access to me")
                assert isinstance(channel, GroupChannel)
                return ChatPlace(channel, await channel.open_direct(person.id, "") or "")
            except Refused as error:
                refusal = error
        raise refusal

    async def _find_shared_place(self, caller: Caller, name: str) -> ChatPlace:
        candidates = await self.places.find_by_name(name, caller.session.account)
        allowed = [place for place in candidates[:20] if await self._may_post(caller.authors, place)]
        if len(allowed) > 1:
            raise Refused(f"several have that name; give one of {', '.join(place.name for place in allowed)}")
        if not allowed:
            raise Refused(
                "I am not in it, or it is private and the requester is not known to be in it. Another platform's place "
                "begins with slack: or matrix:, and an operator links a person's accounts under [people]"
            )
        return allowed[0]

    async def _may_post(self, authors: Sequence[Person], place: ChatPlace) -> bool:
        """Check that the authors are members of a private place, and that a guest is a member of any place."""
        directory = self.places.directory
        info = await place.history.place_info(place.id)
        if not await self.places.is_allowed(place):
            return False
        is_open = info.open_to > PlaceVisibility.MEMBERS
        unprivileged = [author for author in authors if not (author.automatic or directory.is_admin(author))]
        must_be_members = [author.id for author in unprivileged if author.guest or not is_open]
        return not (must_be_members and await who_cannot_read(place, info, must_be_members, directory))

    def _store(self, conn: Connection, post: OutboxEntry, person: Person | None, names: tuple[str, ...]) -> None:
        outbox.add(conn, post)
        self.dispatcher.signal(conn, WakeupTopic.OUTBOX, post.thread.account)
        if not person:
            return
        # In a DM, people answer under the last message, so the DM's session must know about this one.
        binding = sessions.get_binding(conn, post.thread)
        if not binding:
            place = settings_for_place(self.place_settings, names)
            fields = {"agent": place.agent, "project": place.project or "", "places": names, "direct_with": person.id}
            session = sessions.create(conn, post.thread, post.created_at, **fields)
            binding = ThreadBinding(session.id, person.id)
            sessions.bind(conn, post.thread, binding)
        note = PendingMessage(
            id=0,
            author=TOOL_AUTHOR,
            text=own_post_note(post.content.text),
            mode=InputMode.CONTEXT,
            created_at=post.created_at,
        )
        SteeringService(self.dispatcher).submit(conn, binding.session_id, note)

    async def _wait_for_delivery(self, to: ChatPlace, post: OutboxEntry) -> str:
        with suppress(TimeoutError, ChannelError):
            async with asyncio.timeout(CONFIRM_SECONDS):
                while (result := await self.db.read(outbox.delivery_result, post.marker)) is None:
                    await asyncio.sleep(0.1)
                if not result.ref:
                    raise ToolError(f"Nothing was posted: {result.refusal}.")
                return f"Posted: {await to.history.link(to.id, result.ref)}"
        return "It is queued, and is posted as soon as the platform takes it. Do not send it again."
