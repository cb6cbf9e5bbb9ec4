"""Two limits on a sender: the configured rate limit, and a guard against two bots that answer each other for ever."""

import math

from agent.util.durations import format_duration
from bot.runtime.message_context import MessageContext
from storage.queries import counters, outbox, turns

LOOP_POINTS = 60
"""A sender who reaches this many points is taken for a bot."""
POINTS_BY_DELAY = ((30.0, 4), (300.0, 1))
"""Pairs of seconds and points. A reply to the bot earns the points if it follows the sender's last within that time."""
HOLD_SECONDS = 600.0
"""How long the messages of a suspected bot start no turn."""


def check_rate_limit(ctx: MessageContext, kind: str = "requests") -> str | None:
    """Count a message against its sender's rate limit, and return the refusal if it is one too many.

    Each `kind` of message has its own count. Admins have no limit.
    """
    limit = ctx.directory.access.rate_limit
    if not limit or ctx.is_admin:
        return None
    counter = f"{kind} {ctx.directory.person_key(ctx.person)}"
    count, window_start = counters.lock(ctx.conn, counter)
    if ctx.now >= window_start + limit.per:
        count = 0
        window_start = ctx.now
    if count < limit.requests:
        counters.save(ctx.conn, counter, count + 1, window_start)
        return None
    wait = format_duration(math.ceil(window_start + limit.per - ctx.now))
    return (
        f"Sorry, that is more than your limit of {limit.requests} in {format_duration(limit.per)}. "
        f"Please ask again in {wait}."
    )


def check_bot_loop(ctx: MessageContext) -> bool:
    """Count a message to the bot, and return True if its sender looks like a bot and is to be left unanswered.

    This applies only on a platform where a bot can pass for a person.
    """
    if not _may_be_bot(ctx):
        return False
    points, last_message_at = counters.lock(ctx.conn, _loop_counter(ctx))
    if _is_held(ctx, points, last_message_at):
        return True

    points = _points_after_message(ctx, points, last_message_at)
    counters.save(ctx.conn, _loop_counter(ctx), points, ctx.now)
    if points < LOOP_POINTS:
        return False
    ctx.reply(
        "We have been answering each other without a break, so in case you are a bot, I will leave your messages "
        f"here alone for {format_duration(HOLD_SECONDS)}. If you are a person, send `!mute off` and ask again."
    )
    return True


def predict_bot_loop(ctx: MessageContext) -> bool:
    """Return what `check_bot_loop` would, without counting the message. It locks a counter, so it needs a write."""
    if not _may_be_bot(ctx):
        return False
    points, last_message_at = counters.lock(ctx.conn, _loop_counter(ctx))
    return _is_held(ctx, points, last_message_at) or _points_after_message(ctx, points, last_message_at) >= LOOP_POINTS


def reset_bot_loop(ctx: MessageContext) -> None:
    """Forget the sender's points in this place, which also ends a hold."""
    counters.save(ctx.conn, _loop_counter(ctx), 0, 0)


def _may_be_bot(ctx: MessageContext) -> bool:
    """Whether the sender could be a bot that passes for a person with access."""
    return not ctx.channel.allowance.marks_bots and ctx.is_admitted


def _is_held(ctx: MessageContext, points: int, last_message_at: float) -> bool:
    return points >= LOOP_POINTS and ctx.now < last_message_at + HOLD_SECONDS


def _points_after_message(ctx: MessageContext, points: int, last_message_at: float) -> int:
    """Return the sender's points once this message is counted. A long enough break resets them."""
    delay = ctx.now - last_message_at
    earned = next((worth for seconds, worth in POINTS_BY_DELAY if delay <= seconds), 0)
    if not earned:
        return 0
    return points + earned if _replies_to_bot(ctx, last_message_at) else points


def _replies_to_bot(ctx: MessageContext, last_message_at: float) -> bool:
    """Whether the bot has posted here since the sender's last message, so that this message may be a reaction."""
    account, place = ctx.thread.account, ctx.thread.place
    # Someone who asks many things at once is not reacting to the bot's answers.
    if ctx.is_top_level and any(turn.requester == ctx.person for turn in turns.active_in(ctx.conn, account, place)):
        return False
    return outbox.last_posted_at(ctx.conn, account, place) >= last_message_at


def _loop_counter(ctx: MessageContext) -> str:
    return f"loop {ctx.thread.account} {ctx.thread.place} {ctx.person.id}"
