"""Writes a session's posts to the outbox, and its events to the audit log."""

from dataclasses import dataclass, replace

from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher, WakeupTopic
from storage.queries import audit, outbox
from storage.records import AuditEvent, OutboxEntry, Person, PostContent, PostKind, Session, Thread, Turn
from storage.schema.columns import new_id


@dataclass(frozen=True, slots=True)
class SessionWriter:
    """Writes one session's posts and audit events, inside a transaction that holds the session's lock.

    Nothing is sent here. A post goes to the outbox, and the publisher sends it after the commit. The methods that
    create a post return its marker, which is its id in the outbox.
    """

    conn: Connection
    dispatcher: Dispatcher
    session: Session
    now: float

    def post(self, kind: PostKind, content: PostContent) -> str:
        """Add a post to the session's thread."""
        return self._store_with_heading(self._new_post(new_id(), kind, content))

    def post_headline(self, content: PostContent, *, loud: bool = False) -> str:
        """Add a post that gets no heading if it opens the thread. Unless it is `loud`, it may notify nobody."""
        kind = PostKind.REPLY if loud else PostKind.NOTICE
        return self._store(self._new_post(new_id(), kind, content))

    def send_direct(self, account: str, person: str, kind: PostKind, content: PostContent, unless_in: str = "") -> str:
        """Send a direct message. It is dropped if the person is a member of the place `unless_in`."""
        post = OutboxEntry(
            new_id(), Thread(account, ""), kind, content, self.now, private_to=person, unless_in=unless_in
        )
        return self._store_with_heading(post)

    def revise_post(self, post: OutboxEntry, content: PostContent) -> None:
        """Replace the content of an existing post, which may belong to another account."""
        outbox.revise(self.conn, post.marker, content)
        self.dispatcher.signal(self.conn, WakeupTopic.OUTBOX, post.thread.account)

    def write_reply(self, marker: str, content: PostContent, turn: Turn | None, *, draft: bool = False) -> int:
        """Create the reply with this marker, or revise it. Return how many revisions the platform is behind."""
        behind = outbox.revise(self.conn, marker, content, draft=draft)
        if not behind:
            post = self._new_post(marker, PostKind.REPLY, content)
            if turn:
                post = replace(post, draft=draft, requester=turn.requester.id, turn_id=turn.id)
            self._store_with_heading(post)
            return 1
        # The publisher needs no wake-up for a draft that it has not caught up with yet.
        if behind == 1 or not draft:
            self.dispatcher.signal(self.conn, WakeupTopic.OUTBOX, self.session.account)
        return behind

    def audit(
        self,
        what: str,
        person: Person | None,
        call_id: int | None,
        rule: str,
        detail: str,
        prompt_id: str | None = None,
    ) -> None:
        """Add an event to the audit log."""
        where = (self.session.account, self.session.place, self.session.id)
        audit.add(self.conn, AuditEvent(self.now, what, person, *where, call_id, prompt_id, rule, detail))

    def _new_post(self, marker: str, kind: PostKind, content: PostContent) -> OutboxEntry:
        session = self.session
        shown_in = session.aside_of or session.shown_in or session.family
        post = OutboxEntry(marker, session.thread, kind, content, self.now, shown_in, automation=session.automation)
        if session.private_to:
            return replace(post, private_to=session.private_to, handle=session.handle)
        if session.heading:
            return replace(post, opens_thread=True, handle=session.handle)
        return post

    def _store_with_heading(self, post: OutboxEntry) -> str:
        """Store a post, with the session's heading if the post is the first of a new thread.

        A finished answer gets the heading as its first line. Any other post comes below a separate heading post.
        """
        if post.opens_thread and not outbox.of_session(self.conn, self.session.family, 1):
            if post.kind is PostKind.REPLY and not post.draft:
                with_heading = replace(post.content, text=f"{self.session.heading}\n\n{post.content.text}")
                return self._store(replace(post, content=with_heading))
            self.post_headline(PostContent(self.session.heading))
        return self._store(post)

    def _store(self, post: OutboxEntry) -> str:
        has_destination = post.thread.place or post.private_to
        if has_destination:
            outbox.add(self.conn, post)
            self.dispatcher.signal(self.conn, WakeupTopic.OUTBOX, post.thread.account)
        return post.marker
