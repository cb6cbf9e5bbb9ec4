"""Writes a session's posts and its lines of the audit trail, inside a transaction that holds the session."""

from dataclasses import dataclass, replace

from sqlalchemy import Connection

from agent.dispatch.contract import Dispatcher, Topic
from agent.dispatch.facts import CallSettled, PromptMoved
from storage import audit, measures, outbox
from storage.columns import new_id
from storage.records import CallState, Content, Deed, Person, Post, PostKind, Session, Thread, Turn


@dataclass(frozen=True, slots=True)
class Outlet:
    conn: Connection
    dispatcher: Dispatcher
    session: Session
    now: float

    def post(self, kind: PostKind, content: Content) -> str:
        return self._add(self._new(new_id(), kind, content))

    def headline(self, content: Content, *, loud: bool = False) -> str:
        """A post that needs no heading if it opens the thread. Unless it is `loud`, it may notify nobody."""
        return self._store(self._new(new_id(), PostKind.REPLY if loud else PostKind.NOTICE, content))

    def direct(self, account: str, person: str, kind: PostKind, content: Content, unless_in: str = "") -> str:
        """A DM, unless the person is a member of that place."""
        to = Thread(account, "")
        return self._add(Post(new_id(), to, kind, content, self.now, private_to=person, unless_in=unless_in))

    def revise_on(self, post: Post, content: Content) -> None:
        outbox.revise(self.conn, post.marker, content)
        self.dispatcher.signal(self.conn, Topic.OUTBOX, post.thread.account)

    def reply(self, marker: str, content: Content, turn: Turn | None, *, draft: bool = False) -> int:
        """Revise a reply, or begin it. Returns how many revisions the platform is behind."""
        if not (behind := outbox.revise(self.conn, marker, content, draft=draft)):
            new = self._new(marker, PostKind.REPLY, content)
            self._add(replace(new, draft=draft, requester=turn.requester.id, turn_id=turn.id) if turn else new)
        # The publisher already knows of a draft that it has not caught up with.
        elif behind == 1 or not draft:
            self.dispatcher.signal(self.conn, Topic.OUTBOX, self.session.account)
        return behind or 1

    def audit(
        self,
        what: str,
        person: Person | None,
        call_id: int | None,
        rule: str,
        detail: str,
        prompt_id: str | None = None,
    ) -> None:
        where = (self.session.account, self.session.place, self.session.id)
        audit.add(self.conn, Deed(self.now, what, person, *where, call_id, prompt_id, rule, detail))
        kind, _, event = what.partition(" ")
        if kind == "prompt":
            self.dispatcher.report(self.conn, PromptMoved(event))
        elif kind == "call" and call_id and event != CallState.STARTED:
            self.dispatcher.report(self.conn, CallSettled(measures.tool_of(self.conn, call_id), event))

    def _new(self, marker: str, kind: PostKind, content: Content) -> Post:
        session = self.session
        post = Post(
            marker, session.thread, kind, content, self.now, session.aside_of or session.shown_in or session.family
        )
        post = replace(post, automation=session.automation)
        if session.private_to:
            return replace(post, private_to=session.private_to, handle=session.handle)
        return replace(post, opens_thread=True, handle=session.handle) if session.heading else post

    def _add(self, post: Post) -> str:
        """A finished answer opens a thread by itself, and anything else comes under the heading."""
        if post.opens_thread and not outbox.of_session(self.conn, self.session.family, 1):
            if post.kind is PostKind.REPLY and not post.draft:
                headed = replace(post.content, text=f"{self.session.heading}\n\n{post.content.text}")
                return self._store(replace(post, content=headed))
            self.headline(Content(self.session.heading))
        return self._store(post)

    def _store(self, post: Post) -> str:
        if post.thread.place or post.private_to:
            outbox.add(self.conn, post)
            self.dispatcher.signal(self.conn, Topic.OUTBOX, post.thread.account)
        return post.marker
