"""Finds a thread for the posts and sessions that have none yet: a DM to open, or a slash command's question."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from agent.dispatch.contract import Dispatcher, Topic
from agent.outlet import Outlet
from channels.contract import Channel, Refused, Workspace
from storage import inputs, outbox, sessions
from storage.database import Database
from storage.records import Binding, Content, Post, PostKind, Thread


@dataclass(frozen=True)
class Threads:
    db: Database
    dispatcher: Dispatcher
    channels: Mapping[str, Channel]

    async def address(self, post: Post) -> None:
        """Give a DM its place, after which it is a post like any other. One that is not needed is left unsent."""
        closed = post.kind is not PostKind.NOTICE and not post.content.prompt_id
        if closed or not (thread := await self._direct(post)):
            return await self.db.write(outbox.mark_shown, post)

        def move(conn: Connection) -> None:
            outbox.move(conn, post.marker, thread, None)
            self.dispatcher.signal(conn, Topic.OUTBOX, thread.account)

        return await self.db.write(move)

    async def _direct(self, post: Post) -> Thread | None:
        """A person whom the post's own account does not know may be in another workspace."""
        own, person = post.thread.account, post.private_to or ""
        others = [name for name in self.channels if name != own and person.startswith(f"{name.partition('.')[0]}:")]
        refusal = Refused("the channel has no DMs")
        for account in (own, *others):
            try:
                if isinstance(channel := self.channels[account], Workspace):
                    place = await channel.open_direct(person, post.unless_in if account == own else "")
                    return Thread(account, place) if place else None
            except Refused as error:
                refusal = error
        raise refusal

    def opened(self, conn: Connection, post: Post, root: str) -> None:
        """The post is out, so its session can begin in the thread under it."""
        assert post.session_id
        session = sessions.lock(conn, post.session_id)
        asker = next((each.author.id for each in inputs.unread(conn, session.id)), None)
        sessions.change(conn, session.id, root=root)
        sessions.bind(conn, replace(session.thread, root=root), Binding(session.id, asker))
        self.dispatcher.wake(conn, session)

    def not_opened(self, conn: Connection, post: Post, now: float) -> None:
        """The bot can't post in that place, so the session answers its asker alone."""
        assert post.session_id
        outbox.mark_shown(conn, post)
        sessions.lock(conn, post.session_id)
        if asked := inputs.unread(conn, post.session_id):
            sessions.change(conn, post.session_id, private_to=asked[0].author.id, handle=post.handle)
            outlet = Outlet(conn, self.dispatcher, sessions.get(conn, post.session_id), now)
            outlet.post(PostKind.NOTICE, Content("I can't post in this channel, so only you will see my answer."))
            self.dispatcher.wake(conn, outlet.session)
