"""Combines several of automation's posts into one message, when a storm would keep them queued for minutes.

Each member of a group names the first member, the leader, in a column. Only the leader is ever sent, with the text of
all. The leader has the usual marker, so a group is never sent twice. The other members, the followers, keep their own
rows, so a change to one of them becomes an edit of the message.
"""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher
from agent.sessions import post_secrets
from agent.sessions.steering import SteeringService
from agent.util.formatting import escape_markdown, paragraphs
from bot.runtime.run_support import automation_identity, own_post_note
from storage.queries import outbox, sessions
from storage.records import InputMode, OutboxEntry, PendingMessage, PostContent, PostKind

MAX_BYTES = 8000
"""The limit on a group's text, which keeps the group to one message on every platform."""


def choose_followers(leader: OutboxEntry, waiting: Sequence[OutboxEntry]) -> list[OutboxEntry]:
    """Choose the posts that can go into the leader's message. `waiting` is oldest first, and none of it is being sent.

    The chosen posts come from the leader's webhook route or job. Either they would each open a thread in the leader's
    place, or they are in the leader's thread.
    """
    if not _can_be_grouped(leader):
        return []
    chosen = []
    room = MAX_BYTES - _size(leader)
    blocked_sessions = {leader.session_id} if leader.opens_thread else set()
    for post in waiting:
        same_destination = (post.thread, post.opens_thread) == (leader.thread, leader.opens_thread)
        if not same_destination or post.draft or post.marker == leader.marker or post.session_id in blocked_sessions:
            continue
        fits = _can_be_grouped(post) and post.automation == leader.automation and _size(post) <= room
        if fits:
            chosen.append(post)
            room -= _size(post)
        elif not post.automation and not post.opens_thread:
            break  # What comes after a person's answer stays after it.
        # A session's posts keep their order, and its later posts belong under the post that opens its thread.
        if leader.opens_thread or not fits:
            blocked_sessions.add(post.session_id)
    return chosen


def combine(leader: OutboxEntry, members: Sequence[OutboxEntry], headings: dict[str, str]) -> OutboxEntry:
    """Return the leader with the content of all members, itself included.

    `headings` has the heading of each session that shares its thread with others, by the session's id.
    """
    share_footer = len({member.content.footer for member in members}) == 1

    def text_of(post: OutboxEntry) -> str:
        heading = headings.get(post.session_id or "", "") if post.kind is PostKind.REPLY else ""
        footer = "" if share_footer else escape_markdown(post.content.footer)
        return paragraphs(heading.partition("\n")[0], post.content.text, footer)

    if len(members) == 1:
        return replace(leader, content=replace(leader.content, text=text_of(leader)))
    separator = "\n\n---\n\n" if any("\n" in text_of(member) for member in members) else "\n\n"
    count = f"{len(members)} posts in one, because of the rate limit"
    content = PostContent(
        separator.join(map(text_of, members)),
        " · ".join(filter(None, (leader.content.footer if share_footer else "", count))),
        notify=tuple(dict.fromkeys(person for member in members for person in member.content.notify)),
        names=tuple(dict.fromkeys(person for member in members for person in member.content.names)),
    )
    has_reply = any(member.kind is PostKind.REPLY for member in members)
    return replace(leader, kind=PostKind.REPLY if has_reply else leader.kind, content=content)


def inform_bound_session(conn: Connection, dispatcher: Dispatcher, members: Sequence[OutboxEntry], now: float) -> None:
    """Tell the session that a shared thread is bound to what the other sessions have posted there.

    People's replies in the thread go to that one session, so it must know all that they can see.
    """
    assert members[0].session_id
    binding = sessions.get_binding(conn, sessions.get(conn, members[0].session_id).thread)
    if not binding:
        return
    others = [member for member in members if member.session_id != binding.session_id]
    if others:
        text = combine(others[0], others, outbox.shared_headings(conn, others)).content.text
        note = PendingMessage(0, automation_identity(others[0].automation), own_post_note(text), InputMode.CONTEXT, now)
        SteeringService(dispatcher).submit(conn, binding.session_id, note)


def _can_be_grouped(post: OutboxEntry) -> bool:
    """Whether the post is automation's plain text, and has never been sent."""
    if post.parts or post.leader or post.draft or post.private_to or post.content.file:
        return False
    is_text = post.kind in (PostKind.REPLY, PostKind.NOTICE)
    return bool(post.automation) and is_text and not post_secrets.has_secret(post.kind, post.content.text)


def _size(post: OutboxEntry) -> int:
    """Return the bytes that the post takes in a group, with room for a heading and a separator."""
    return len(post.content.text.encode()) + len(post.content.footer) + (10 if post.opens_thread else 60)
