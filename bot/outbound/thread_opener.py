"""Finds a thread for the posts and the sessions that have none yet."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher, WakeupTopic
from agent.sessions.writer import SessionWriter
from agent.util.formatting import escape_markdown
from bot.config.accounts import accounts_on
from bot.runtime.admin_notifier import AdminNotifier
from channels.base import Channel, GroupChannel, Refused
from storage.engine.database import Database
from storage.queries import inputs, outbox, runs, sessions
from storage.records import ANYONE, OutboxEntry, PostContent, PostKind, Session, Thread, ThreadBinding


@dataclass(frozen=True)
class ThreadOpener:
    """Opens DMs for private posts, and binds a session to the thread that its first post has started."""

    db: Database
    dispatcher: Dispatcher
    channels: Mapping[str, Channel]
    admin_notifier: Callable[[], AdminNotifier]

    async def open_direct_message(self, post: OutboxEntry) -> None:
        """Move a post that has only a recipient into that person's DM. From there it is sent like any other post.

        The post is dropped if it is a copy of a prompt that has closed, or if the person can see the original.
        """
        is_closed_prompt = post.kind is not PostKind.NOTICE and not post.content.prompt_id
        thread = None if is_closed_prompt else await self._find_direct_thread(post)
        if not thread:
            await self.db.write(outbox.mark_shown, post)
            return

        def move(conn: Connection) -> None:
            outbox.move(conn, post.marker, thread, None)
            self.dispatcher.signal(conn, WakeupTopic.OUTBOX, thread.account)

        await self.db.write(move)

    async def _find_direct_thread(self, post: OutboxEntry) -> Thread | None:
        """Try the post's own account first. A person whom it does not know may be in another workspace."""
        own = post.thread.account
        person = post.private_to or ""
        others = [account for account in accounts_on(self.channels, person) if account != own]
        refusal = Refused("the channel has no DMs")
        for account in (own, *others):
            channel = self.channels[account]
            if not isinstance(channel, GroupChannel):
                continue
            try:
                place = await channel.open_direct(person, post.unless_in if account == own else "")
                return Thread(account, place) if place else None
            except Refused as error:
                refusal = error
        raise refusal

    def record_opened(self, conn: Connection, post: OutboxEntry, root: str) -> None:
        """Bind the post's session to the new thread under the post. A slash command's session is woken only now."""
        assert post.session_id
        session = sessions.lock(conn, post.session_id)
        sessions.change_family(conn, session.id, root=root, heading="")
        outbox.readdress_thread_openers(conn, session.id, root=root)
        binding = ThreadBinding(session.id, _find_asker(conn, session) or ANYONE)
        sessions.bind(conn, replace(session.thread, root=root), binding)
        if not session.heading:
            self.dispatcher.wake(conn, session)

    def record_not_opened(self, conn: Connection, post: OutboxEntry, cause: str, now: float) -> None:
        """Handle a place in which the bot cannot post.

        A slash command's session then answers its asker privately. For a webhook or a job, the admins are warned.
        """
        assert post.session_id
        session = sessions.lock(conn, post.session_id)
        asker = _find_asker(conn, session)
        if not asker:
            outbox.mark_shown(conn, post, cause)
            place = escape_markdown(session.places[0])
            text = f"I could not post for a webhook or a job in {place}: {escape_markdown(cause)}."
            self.admin_notifier().warn(conn, f"post {session.place}", text, now)
            return
        if not session.heading:
            outbox.mark_shown(conn, post)
        sessions.change_family(conn, session.id, private_to=asker, handle=post.handle, heading="")
        outbox.readdress_thread_openers(conn, session.id, private_to=asker)
        writer = SessionWriter(conn, self.dispatcher, sessions.get(conn, session.id), now)
        writer.post(PostKind.NOTICE, PostContent("I can't post in this channel, so only you will see my answer."))
        self.dispatcher.wake(conn, writer.session)


def _find_asker(conn: Connection, session: Session) -> str | None:
    """Return the id of the person whose slash command began the session, if one did."""
    people = [pending.author for pending in inputs.unread(conn, session.id)]
    people += [run.authors[0] for run in runs.of_session(conn, session.id) if run.kind == "workflow"]
    return next((person.id for person in people if not person.automatic), None)
