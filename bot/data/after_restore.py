"""Makes a restored database safe to continue from. Any work that it lists as pending may have been done since."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from sqlalchemy import Connection

from agent.permissions.approvals import prompt_texts
from agent.util.formatting import paragraphs
from bot.commands.approvals import is_approval
from bot.data.hooks import DataHooks
from bot.inbound.stored_inbox import decode_event
from storage.queries import audit, backups, inbox, outbox, prompts
from storage.records import AuditEvent, PostPart, PromptKind, UserPrompt

MIN_DECISION_SECONDS = 3600.0
"""The least time that an open prompt gets. Its clock runs from the restore, and the bot has yet to be started."""


@dataclass(frozen=True)
class WorkNeedingAttention:
    """The work in a restored database that needs people's attention."""

    open_prompts: int
    notes: list[str]
    """The features' sentences for the operator."""


def prepare_to_resume(
    conn: Connection, taken_at: float, now: float, hooks: Sequence[DataHooks] = ()
) -> WorkNeedingAttention:
    """Revoke, withdraw or question everything in the restored database that may have changed since the backup."""
    backups.record_restore(conn, now)
    backups.record_backup(conn, taken_at)
    backups.delete_stale_state(conn)
    prompts.withdraw_unused_approvals(conn, "Withdrawn: a backup was restored.")
    _drop_unhandled_approvals(conn)
    waiting = [prompt for prompt in prompts.all_open(conn) if not prompt.live]
    for prompt in waiting:
        _reopen_prompt(conn, prompt, now)
    _mark_due_posts_unconfirmed(conn)
    taken = datetime.fromtimestamp(taken_at, UTC).isoformat(timespec="seconds")
    audit.add(
        conn, AuditEvent(at=now, what="backup restored", person=None, account="", place="", detail=f"taken at {taken}")
    )
    notes = [note for feature in hooks for note in feature.after_restore(conn, now)]
    return WorkNeedingAttention(len(waiting), notes)


def _drop_unhandled_approvals(conn: Connection) -> None:
    for account in inbox.accounts(conn):
        for row in inbox.unhandled(conn, account):
            event = decode_event(row)
            if event and is_approval(event):
                inbox.mark_handled(conn, row.id)


def _reopen_prompt(conn: Connection, prompt: UserPrompt, now: float) -> None:
    """Reopen a prompt for a new decision. It keeps its id and its messages, and gets its full time again."""
    posts = [post for marker in prompt.posts if (post := outbox.get(conn, marker))]
    allowed = max([MIN_DECISION_SECONDS, *(prompt.deadline - post.created_at for post in posts)])
    needs_warning = prompt.kind is PromptKind.APPROVAL
    warning = prompt_texts.RESTORED_WARNING if needs_warning and not prompt.warns_of_restore else ""
    prompt = replace(prompt, deadline=now + allowed, remind_at=None, votes=(), warns_of_restore=needs_warning)
    prompts.save_if_open(conn, prompt)
    for post in posts:
        text = paragraphs(post.content.text, warning)
        outbox.revise(conn, post.marker, replace(post.content, text=text, footer=prompt_texts.footer_text(prompt, now)))


def _mark_due_posts_unconfirmed(conn: Connection) -> None:
    """Turn each due post into a send with an unknown result, so that the publisher looks for it before it sends.

    The part gets the marker that it would have had.
    """
    for account in outbox.accounts(conn):
        if not account.startswith(("slack", "matrix")):
            continue
        for post in outbox.due(conn, account):
            if not (post.parts or post.is_follower or post.private_to or post.content.file):
                outbox.save_part(conn, post.marker, PostPart(0, f"{post.marker}-0-{post.revision}", digest=""))
