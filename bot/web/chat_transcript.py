"""Reads a thread's current session as the list of items that the web chat shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from storage.queries import inputs, messages, outbox, sessions, turns
from storage.records import InputMode, Message, MessageRole, PendingMessage, PostContent, Thread

MAX_ITEMS = 100
_UNREAD_FOOTERS = {InputMode.QUEUE: "Queued", InputMode.CONTEXT: "Not answered"}


@dataclass(frozen=True, kw_only=True)
class WebChatItem:
    """One bubble of the web chat: a person's message, or a post of the bot."""

    at: float
    key: str
    kind: str
    """`said` for a person's message, and otherwise the kind of the post."""
    content: PostContent
    draft: bool = False


@dataclass(frozen=True)
class WebChatTranscript:
    """The latest items of a web chat, and whether the bot is `idle`, `working` or `waiting` for an answer."""

    items: list[WebChatItem]
    state: str = "idle"
    session_id: str = ""


def read_transcript(conn: Connection, thread: Thread) -> WebChatTranscript:
    """Return the latest items of the thread's current session, the oldest first."""
    binding = sessions.get_binding(conn, thread)
    if not binding:
        return WebChatTranscript([])
    session_id = binding.session_id
    # Read the inputs before the messages. An input that the turn takes meanwhile is then found twice, and not missed.
    unread = inputs.unread(conn, session_id)
    turn = turns.active(conn, session_id)
    path = messages.latest(conn, session_id, 4 * MAX_ITEMS)

    items = [*_people_items(unread, path), *_inherited_items(conn, session_id)]
    for post in outbox.of_session(conn, session_id, MAX_ITEMS):
        items.append(
            WebChatItem(at=post.created_at, key=post.marker, kind=post.kind, content=post.content, draft=post.draft)
        )
    items.sort(key=lambda item: item.at)

    has_requests = any(message.mode is not InputMode.CONTEXT for message in unread)
    if any(item.content.prompt_id for item in items):
        state = "waiting"
    elif turn or has_requests or sessions.descendants(conn, session_id, at_work=True):
        state = "working"
    else:
        state = "idle"
    return WebChatTranscript(items[-MAX_ITEMS:], state, session_id)


def _people_items(unread: Sequence[PendingMessage], path: Sequence[Message]) -> list[WebChatItem]:
    """Return what people have written. A message that is in both lists is known by its time, and is shown once."""
    by_time = {
        pending.created_at: PostContent(pending.text, _UNREAD_FOOTERS.get(pending.mode, ""))
        for pending in unread
        if not pending.author.automatic
    }
    for message in path:
        if message.author and not message.author.automatic:
            by_time[message.created_at] = PostContent(message.text)
    return [WebChatItem(at=at, key=f"said-{at}", kind="said", content=content) for at, content in by_time.items()]


def _inherited_items(conn: Connection, session_id: str) -> list[WebChatItem]:
    """Return the messages that a branch shares with the session that it was made from."""
    first = messages.first_request(conn, session_id)
    branch_point = first.parent_id if first else sessions.get(conn, session_id).leaf_id
    return [
        WebChatItem(
            at=message.created_at,
            key=f"from-{message.id}",
            kind="said" if message.author else "reply",
            content=PostContent(message.text),
        )
        for message in messages.path(conn, branch_point, MAX_ITEMS)
        if message.text and message.role is not MessageRole.CONTEXT
    ]
