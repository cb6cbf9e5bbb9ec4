"""How often one person may ask, and the end of an exchange that looks like two bots answering each other."""

import math

from agent.util.durations import format_duration
from bot.bridge.visit import Visit
from storage.queries import counters, outbox, turns

LOOP_POINTS = 60
QUICK, SLOW = (30.0, 4), (300.0, 1)
"""A comeback within so many seconds of the sender's last earns so many points."""
HOLD_SECONDS = 600.0


def over_rate(visit: Visit, kind: str = "requests") -> str | None:
    """Each `kind` is counted by itself. Gives the refusal if it is one too many."""
    directory = visit.services.directory
    if not (limit := directory.access.rate_limit) or directory.is_admin(visit.person):
        return None
    name = f"{kind} {directory.person_key(visit.person)}"
    count, since = counters.lock(visit.conn, name)
    if visit.now >= since + limit.per:
        count, since = 0, visit.now
    if count < limit.requests:
        counters.save(visit.conn, name, count + 1, since)
        return None
    wait = format_duration(math.ceil(since + limit.per - visit.now))
    return f"Sorry, that is more than your limit of {limit.requests} in {format_duration(limit.per)}. Please ask again in {wait}."


def tell_if_queued(visit: Visit) -> None:
    """Not for a steer, whose turn has its place already."""
    if visit.person.automatic or not (waiting := visit.services.backlog.waiting_if_full(visit.conn, visit.now)):
        return
    if not (visit.binding and turns.active(visit.conn, visit.binding.session_id)):
        visit.tell(
            f"You are in the queue, with {waiting:,} more waiting. I will answer, so there is no need to ask again."
        )


def count_comeback(visit: Visit) -> bool:
    """Counts a message to the bot, on a platform where a bot can pass for a person. True if it is to be ignored."""
    if visit.channel.allowance.marks_bots or not visit.admitted:
        return False
    account, place = visit.thread.account, visit.thread.place
    points, last = counters.lock(visit.conn, _loop_tally(visit))
    if points >= LOOP_POINTS and visit.now < last + HOLD_SECONDS:
        return True
    earned = next((each for seconds, each in (QUICK, SLOW) if visit.now - last <= seconds), 0)
    # Someone who asks many things at once is not coming back at our answers.
    many_at_once = visit.top_level and any(
        t.requester == visit.person for t in turns.active_in(visit.conn, account, place)
    )
    comeback = outbox.last_posted_at(visit.conn, account, place) >= last and not many_at_once
    if not earned:
        points = 0
    elif comeback:
        points += earned
    counters.save(visit.conn, _loop_tally(visit), points, visit.now)
    if points >= LOOP_POINTS:
        visit.say(
            "We have been answering each other without a break, so in case you are a bot, I will leave your messages "
            f"here alone for {format_duration(HOLD_SECONDS)}. If you are a person, send `!mute off` and ask again."
        )
    return points >= LOOP_POINTS


def end_hold(visit: Visit) -> None:
    counters.save(visit.conn, _loop_tally(visit), 0, 0)


def _loop_tally(visit: Visit) -> str:
    return f"loop {visit.thread.account} {visit.thread.place} {visit.person.id}"
