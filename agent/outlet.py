"""Writes to a session's thread, through the outbox, inside a transaction that holds the session."""

from dataclasses import dataclass

from sqlalchemy import Connection

from agent.dispatch.contract import Dispatcher, Topic
from storage import outbox
from storage.columns import new_id
from storage.records import Content, Post, PostKind, Session


@dataclass(frozen=True, slots=True)
class Outlet:
    conn: Connection
    dispatcher: Dispatcher
    session: Session
    now: float

    def post(self, kind: PostKind, content: Content, marker: str | None = None, *, draft: bool = False) -> str:
        post = Post(marker or new_id(), self.session.thread, kind, content, self.now, self.session.id, draft)
        outbox.add(self.conn, post)
        self.dispatcher.signal(self.conn, Topic.OUTBOX, self.session.account)
        return post.marker

    def revise(self, marker: str, content: Content, *, draft: bool = False) -> int:
        """Returns how many revisions the platform is behind, or 0 if there is no such post."""
        behind = outbox.revise(self.conn, marker, content, draft=draft)
        # The publisher already knows of a draft that it has not caught up with.
        if behind == 1 or (behind and not draft):
            self.dispatcher.signal(self.conn, Topic.OUTBOX, self.session.account)
        return behind

    def reply(self, marker: str, content: Content, *, draft: bool = False) -> int:
        """Revise a reply, or begin it."""
        if behind := self.revise(marker, content, draft=draft):
            return behind
        self.post(PostKind.REPLY, content, marker, draft=draft)
        return 1
