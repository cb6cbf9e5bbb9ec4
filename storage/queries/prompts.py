"""Queries on prompts, and on the grants that an approval "for this session" creates."""

import secrets

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.records import CallState, PromptKind, PromptState, UserPrompt
from storage.schema.columns import columns_of, values_of
from storage.schema.tables import calls, grants, prompts

_MUTABLE_FIELDS = ("state", "votes", "outcome", "answer", "remind_at", "deadline", "warns_of_restore")

_INSERT = prompts.insert()
_ALL = sa.select(*columns_of(UserPrompt, prompts))
_GET = _ALL.where(prompts.c.id == bindparam("key"))
_OF_CALL = _ALL.where(prompts.c.call_id == bindparam("key"))
_OPEN = _ALL.where(prompts.c.session_id == bindparam("key"), prompts.c.state == PromptState.OPEN)
_IF_OPEN = prompts.update().where(prompts.c.id == bindparam("key"), prompts.c.state == PromptState.OPEN)
_GRANT = sa.text(
    "INSERT INTO grants (session_id, tool, person, rule, scope, expires_at)"
    " VALUES (:session, :tool, :person, :rule, :scope, :expires_at)"
    " ON CONFLICT (session_id, tool, person, rule, scope) DO UPDATE SET expires_at = excluded.expires_at"
)
_GRANTS = sa.select(grants.c.person, grants.c.rule).where(
    grants.c.session_id == bindparam("session"),
    grants.c.scope == bindparam("scope"),
    grants.c.expires_at > bindparam("now"),
)


def unused_id(conn: Connection) -> str:
    """Return a new id of six characters that are easy to type and hard to misread.

    The last is a digit, so it is never a word.
    """
    while True:
        prompt_id = "".join(secrets.choice("abcdefghjkmnpqrstuvwxyz23456789") for _ in range(5))
        prompt_id += secrets.choice("23456789")
        if not get(conn, prompt_id):
            return prompt_id


def add(conn: Connection, prompt: UserPrompt) -> None:
    conn.execute(_INSERT, values_of(prompt))


def get(conn: Connection, prompt_id: str) -> UserPrompt | None:
    row = conn.execute(_GET, {"key": prompt_id}).first()
    return UserPrompt(*row) if row else None


def of_call(conn: Connection, call_id: int) -> list[UserPrompt]:
    return [UserPrompt(*row) for row in conn.execute(_OF_CALL, {"key": call_id})]


def open_in(conn: Connection, session_id: str) -> list[UserPrompt]:
    return sorted(
        (UserPrompt(*row) for row in conn.execute(_OPEN, {"key": session_id})), key=lambda prompt: prompt.call_id
    )


def all_open(conn: Connection) -> list[UserPrompt]:
    return [UserPrompt(*row) for row in conn.execute(_ALL.where(prompts.c.state == PromptState.OPEN))]


def withdraw_unused_approvals(conn: Connection, outcome: str) -> None:
    """Withdraw the approvals of calls that have not started, so that people are asked about them again."""
    waiting = sa.select(calls.c.id).where(calls.c.state.in_([CallState.PENDING, CallState.WAITING]))
    approved = (prompts.c.kind == PromptKind.APPROVAL, prompts.c.state == PromptState.APPROVED)
    unused = prompts.update().where(*approved, prompts.c.call_id.in_(waiting))
    conn.execute(unused.values(state=PromptState.WITHDRAWN, outcome=outcome))


def save_if_open(conn: Connection, prompt: UserPrompt) -> bool:
    """Save a prompt if it is still open, and return whether it was.

    Decision, expiry and withdrawal race in this one update.
    """
    changes = {name: getattr(prompt, name) for name in _MUTABLE_FIELDS}
    return conn.execute(_IF_OPEN, changes | {"key": prompt.id}).rowcount == 1


def grant(conn: Connection, session_id: str, prompt: UserPrompt, person: str, expires_at: float) -> None:
    """Record that the calls in the prompt's scope need no further approval under the prompt's rules."""
    values = {"session": session_id, "tool": prompt.tool, "person": person, "scope": prompt.scope}
    for terms in prompt.terms:
        conn.execute(_GRANT, values | {"rule": terms.rule, "expires_at": expires_at})


def active_grants(conn: Connection, session_id: str, scope: str, now: float) -> set[tuple[str, str]]:
    """Return the (person, rule) pairs that need no further prompt for a call in this scope."""
    rows = conn.execute(_GRANTS, {"session": session_id, "scope": scope, "now": now})
    return {(row.person, row.rule) for row in rows}


def revoke_grants(conn: Connection, session_id: str) -> None:
    conn.execute(grants.delete().where(grants.c.session_id == session_id))


def revoke_all_grants(conn: Connection) -> None:
    conn.execute(grants.delete())
