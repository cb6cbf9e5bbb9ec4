"""Makes a restored database safe to go on from. Whatever it holds as still to be done may have been done since."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import sqlalchemy as sa
from sqlalchemy import Connection

from agent.permissions import phrasing
from agent.wording import paragraphs
from bot.automation.jobs import spec_of
from bot.bridge.addressing import Intent
from bot.bridge.arrivals import event_of
from bot.commands import table
from storage import audit, backups, inbox, jobs, outbox, prompts, restores, tables
from storage.records import Deed, Part, Prompt, PromptKind

LEAST_TO_DECIDE = 3600.0
"""The clock runs from the restore, and the bot has yet to be started."""


@dataclass(frozen=True)
class Resumed:
    open_prompts: int
    paused_jobs: list[str]


def prepare(conn: Connection, taken_at: float, now: float) -> Resumed:
    restores.note(conn, now)
    backups.note(conn, taken_at)
    # Logins and grants may have been revoked since. From an old cursor, all that was answered since would come again.
    for each in (tables.logins, tables.grants, tables.cursors):
        conn.execute(each.delete())
    conn.execute(tables.leases.delete())
    prompts.withdraw_unused_approvals(conn, "Withdrawn: a backup was restored.")
    for account in conn.scalars(sa.select(tables.inbox.c.account).distinct()).all():
        for arrival in inbox.unhandled(conn, account):
            if (event := event_of(arrival)) and table.intent(event) is Intent.APPROVE:
                inbox.mark_handled(conn, arrival.id)
    waiting = [each for each in prompts.all_open(conn) if not each.live]
    for prompt in waiting:
        _ask_afresh(conn, prompt, now)
    _doubt_due_posts(conn)
    taken = datetime.fromtimestamp(taken_at, UTC).isoformat(timespec="seconds")
    audit.add(conn, Deed(now, "backup restored", None, "", "", detail=f"taken at {taken}"))
    return Resumed(len(waiting), _pass_over_missed_jobs(conn, now))


def _ask_afresh(conn: Connection, prompt: Prompt, now: float) -> None:
    """It keeps its id and its messages, and gets its time again."""
    posts = [post for marker in prompt.posts if (post := outbox.get(conn, marker))]
    allowed = max([LEAST_TO_DECIDE, *(prompt.deadline - post.created_at for post in posts)])
    prompt = replace(prompt, deadline=now + allowed, remind_at=None, votes=())
    prompts.save_if_open(conn, prompt)
    for post in posts:
        warns = prompt.kind is PromptKind.APPROVAL and phrasing.RESTORED not in post.content.text
        text = paragraphs(post.content.text, phrasing.RESTORED if warns else "")
        outbox.revise(conn, post.marker, replace(post.content, text=text, footer=phrasing.footer(prompt, now)))


def _doubt_due_posts(conn: Connection) -> None:
    """Each becomes a send of unknown fate, under the marker that it would have had, and so is looked for first."""
    for account in conn.scalars(sa.select(tables.posts.c.account).distinct()).all():
        for post in outbox.due(conn, account) if account.startswith(("slack", "matrix")) else ():
            if not (post.parts or post.is_follower or post.private_to or post.content.file):
                outbox.save_part(conn, post.marker, Part(0, f"{post.marker}-0-{post.revision}", digest=""))


def _pass_over_missed_jobs(conn: Connection, now: float) -> list[str]:
    """One with no later time is paused, and a person says whether it still has to run. Gives those."""
    paused = []
    for job in jobs.every(conn):
        if not job.paused and job.next_at is not None and job.next_at <= now:
            next_at = None
            with suppress(ValueError):  # Such as a time zone that this machine does not know.
                next_at = spec_of(job).next_after(now, job.next_at)
            jobs.change(conn, job.name, next_at=next_at or job.next_at, paused=not next_at)
            if not next_at:
                paused.append(job.name)
    return paused
