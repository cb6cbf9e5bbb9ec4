"""Checks where a URL came from, because a URL that the model makes up can carry private data out.

A URL is trusted if it is on a listed domain, or if a person or a web search put it into the session's history. Any
other URL needs an approval.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from sqlalchemy import Connection
from yarl import URL

from agent.context.history import MAX_MESSAGES
from agent.net.address_guard import is_listed
from agent.net.page_fetcher import parse_url
from agent.tools.base import ApprovalReason, ToolError, TransactionContext
from storage.queries import calls, messages, sessions
from storage.records import CallState, Message, MessageRole, Person, Session

SEARCH_TOOL = "web_search"
_WORD = re.compile(r"""[^\s<>"`|]+""")
_UNTRUSTED_URL = ApprovalReason(
    "Neither a person nor a search gave this URL, and a URL can carry data out.", grantable=True
)


def require_approval_if_untrusted(
    context: TransactionContext, url: URL, domains: Sequence[str]
) -> ApprovalReason | None:
    """Return the reason to ask for an approval before the URL is opened, or None if the URL is trusted."""
    if is_listed(url.raw_host or "", domains):
        return None
    if _is_in_history(context.writer.conn, context.writer.session, context.turn.authors, url):
        return None
    return _UNTRUSTED_URL


def _is_in_history(conn: Connection, session: Session, authors: Sequence[Person], url: URL) -> bool:
    """Whether a trusted source gave the URL. A model writes a subagent's task, so its parents' histories count."""
    for text in _trusted_urls(conn, session, authors):
        with suppress(ToolError):
            # No server receives a fragment, but in a browser the page's scripts do.
            trusted = parse_url(text, keep_fragment=bool(url.raw_fragment))
            if _comparison_key(trusted) == _comparison_key(url) and url.scheme in ("https", trusted.scheme):
                return True
    return bool(session.parent_id) and _is_in_history(conn, sessions.get(conn, session.parent_id), authors, url)


def _trusted_urls(conn: Connection, session: Session, authors: Sequence[Person]) -> Iterator[str]:
    history = messages.path(conn, session.leaf_id, MAX_MESSAGES)
    for message in reversed(history):
        if _is_trusted_message(message, authors):
            yield from _urls_in_text(message.text)
    for call in calls.of_messages(conn, [message.id for message in history if message.role is MessageRole.ASSISTANT]):
        if call.tool == SEARCH_TOOL and call.state is CallState.DONE:
            # Only the results' own URLs count. A URL in a title or a snippet may just echo the query.
            yield from call.facts.names


def _is_trusted_message(message: Message, authors: Sequence[Person]) -> bool:
    """Whether a person or the config wrote the message.

    A message that is only context may come from a bot or from this model, so it counts only if its author is one of the
    turn's. The prompt of a job counts only if the config defines the job, since the model writes one made in chat.
    """
    author = message.author
    if not author:
        return False
    if author.automatic:
        return bool(re.fullmatch(r"job:[^.]+", author.id))
    return message.role is not MessageRole.CONTEXT or any(author.id == person.id for person in authors)


def _urls_in_text(text: str) -> Iterator[str]:
    """Yield the possible URLs. A bracket or a full stop at the end may be part of a URL, so both forms are yielded."""
    for word in _WORD.findall(text.replace("](", " ")):
        if "." not in word and "://" not in word:
            continue
        with_scheme = re.search(r"https?://.*", word)
        candidate = with_scheme[0] if with_scheme else word.lstrip("([*_'")
        candidate = re.split("[，。、；！？）]", candidate)[0]  # noqa: RUF001
        shortest = len(candidate.rstrip(".,;:!?)]*_'"))
        longest = min(len(candidate), shortest + 4)
        yield from (candidate[:end] for end in range(shortest, longest + 1))


def _comparison_key(url: URL) -> tuple[object, ...]:
    """Return the parts that two URLs must share to be the same, whatever their scheme and their final slash."""
    return (
        url.raw_host,
        None if url.is_default_port() else url.port,
        url.raw_path.removesuffix("/"),
        url.raw_query_string,
        url.raw_fragment,
    )
