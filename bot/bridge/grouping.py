"""Sends several of automation's posts as one message, where a storm would keep them queued for minutes.

A group is stored as a column of its members, which names the first of them: the leader. Only the leader is ever sent,
with the text of all. It has the usual marker, so a group is never sent twice, and the members keep their own rows, so
a change to one of them becomes an edit of the message.
"""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection

from agent import post_secrets
from agent.dispatch.contract import Dispatcher
from agent.steering import Steering
from agent.wording import escape, paragraphs
from bot.automation.errand import automaton, you_posted
from storage import outbox, sessions
from storage.records import Content, Input, Mode, Post, PostKind

MAX_BYTES = 8000
"""Of a group's text, so that the group is one message on every platform."""


def companions(leader: Post, waiting: Sequence[Post]) -> list[Post]:
    """The posts that can go in the leader's message. `waiting` is oldest first, and has none that is being sent.

    They are of the same route or job. Either each would open a thread in the leader's place, or they are in its thread.
    """
    if not _can_be_grouped(leader):
        return []
    chosen, room = [], MAX_BYTES - _size(leader)
    blocked = {leader.session_id} if leader.opens_thread else set()
    for post in waiting:
        alike = (post.thread, post.opens_thread) == (leader.thread, leader.opens_thread)
        if not alike or post.draft or post.marker == leader.marker or post.session_id in blocked:
            continue
        fits = _can_be_grouped(post) and post.automation == leader.automation and _size(post) <= room
        if fits:
            chosen.append(post)
            room -= _size(post)
        elif not post.automation and not post.opens_thread:
            break  # What comes after a person's answer stays after it.
        # A session's posts keep their order, and all but its first belong under the one that opens its thread.
        if leader.opens_thread or not fits:
            blocked.add(post.session_id)
    return chosen


def combined(leader: Post, members: Sequence[Post], headings: dict[str, str]) -> Post:
    """The leader with the content of all members, itself included. `headings` is as `outbox.shared_headings` gives."""
    one_footer = len({each.content.footer for each in members}) == 1

    def text_of(post: Post) -> str:
        heading = headings.get(post.session_id or "", "") if post.kind is PostKind.REPLY else ""
        footer = "" if one_footer else escape(post.content.footer)
        return paragraphs(heading.partition("\n")[0], post.content.text, footer)

    if len(members) == 1:
        return replace(leader, content=replace(leader.content, text=text_of(leader)))
    separator = "\n\n---\n\n" if any("\n" in text_of(each) for each in members) else "\n\n"
    count = f"{len(members)} posts in one, because of the rate limit"
    content = Content(
        separator.join(map(text_of, members)),
        " · ".join(filter(None, (leader.content.footer if one_footer else "", count))),
        notify=tuple(dict.fromkeys(person for each in members for person in each.content.notify)),
        names=tuple(dict.fromkeys(person for each in members for person in each.content.names)),
    )
    is_loud = any(each.kind is PostKind.REPLY for each in members)
    return replace(leader, kind=PostKind.REPLY if is_loud else leader.kind, content=content)


def tell_threads_session(conn: Connection, dispatcher: Dispatcher, members: Sequence[Post], now: float) -> None:
    """Where sessions share a thread, people's replies go to one of them, which must know what the others posted."""
    assert members[0].session_id
    binding = sessions.binding(conn, sessions.get(conn, members[0].session_id).thread)
    if binding and (others := [each for each in members if each.session_id != binding.session_id]):
        text = combined(others[0], others, outbox.shared_headings(conn, others)).content.text
        note = Input(0, automaton(others[0].automation), you_posted(text), Mode.CONTEXT, now)
        Steering(dispatcher).submit(conn, binding.session_id, note)


def _can_be_grouped(post: Post) -> bool:
    """It is plain text that has never been sent."""
    if post.parts or post.leader or post.draft or post.private_to or post.content.file:
        return False
    is_text = post.kind in (PostKind.REPLY, PostKind.NOTICE)
    return bool(post.automation) and is_text and not post_secrets.has_secret(post.kind, post.content.text)


def _size(post: Post) -> int:
    """With room for a heading and a separator."""
    return len(post.content.text.encode()) + len(post.content.footer) + (10 if post.opens_thread else 60)
