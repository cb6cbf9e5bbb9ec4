"""Chooses which of an account's posts go out now. The scheduler does no I/O, and is told the time.

Prompts and final answers for people are held back only by a real 429 response. After a 429, automation's new posts
slow down, so that there is room for people. Edits of closed prompts and drafts use only the spare part of the rate
limit, which is what remains after one final edit has been set aside for every draft on show.

The rate limit is modelled as a token bucket. Two terms recur:

- A *line* is a sequence of posts that must appear in order.
- A *lane* is the set of requests that one 429 holds back, such as all edits, or the new messages in one place.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum

from channels.base import ChannelLimits
from storage.records import OutboxEntry, PostKind, Thread

STRAIN_SECONDS = 10.0
"""For this long after a 429 ends, its lane sends one post at a time, so that the most urgent goes first."""
PLACE_SECONDS = 1.0
"""A draft is not started this soon after another new message in its place."""
SLOW_SECONDS = 60.0
"""For this long after a 429 ends, automation's new posts keep the following two gaps between them."""
AUTOMATION_PLACE_GAP = 1.25
"""The gap in seconds within a place. Slack accepts one message a second in a channel."""
AUTOMATION_ACCOUNT_GAP = 0.3
"""The gap in seconds within an account. Slack accepts a few hundred messages a minute in a workspace."""
POSTS_PER_EXTRA_SEND = 25
"""For each so many due posts, automation may have one more send in progress in a place."""
STORM_SECONDS = 15.0
"""Automation's posts in a place are grouped once they would take longer than this to send one by one."""

Line = tuple[Thread, str | None]
"""Identifies posts that must appear in order: those of a thread, or those for one person in that thread."""

_NEVER = float("-inf")


class SendPriority(IntEnum):
    """The order in which posts get the rate limit. A lower value goes first."""

    PROMPT = 0
    FINAL = 1
    """A finished answer or a notice for a person."""
    AUTOMATION_PROMPT = 2
    """Comes after people's answers, because a storm of alerts can bring as many prompts."""
    COPY = 3
    """A prompt's copy in an approver's DM. There can be many, and each may cost as much as several answers."""
    CLOSED_PROMPT = 4
    AUTOMATION = 5
    DRAFT = 6


_CAN_INHERIT_URGENCY = (SendPriority.FINAL, SendPriority.AUTOMATION, SendPriority.AUTOMATION_PROMPT)
"""The posts that become as urgent as a post which waits behind them."""


def _line_of(post: OutboxEntry) -> Line:
    return post.thread, post.session_id if post.opens_thread else post.private_to


def _is_new(post: OutboxEntry) -> bool:
    """Whether sending the post creates a message, as opposed to editing one."""
    return not (post.parts and post.parts[0].ref)


def _priority_of(post: OutboxEntry) -> SendPriority:
    if post.draft:
        return SendPriority.DRAFT
    if post.content.prompt_id and post.automation:
        return SendPriority.AUTOMATION_PROMPT
    if post.content.prompt_id:
        return SendPriority.PROMPT if post.session_id else SendPriority.COPY
    if post.kind in (PostKind.PROMPT, PostKind.QUESTION) and not _is_new(post):
        return SendPriority.CLOSED_PROMPT
    return SendPriority.AUTOMATION if post.automation else SendPriority.FINAL


@dataclass(frozen=True)
class SendPlan:
    """The posts to send now, and when to ask the scheduler again."""

    posts: list[OutboxEntry]
    wait: float
    """Seconds until something that was held back may go."""


class SendScheduler:
    """Decides which posts to send and when, from the channel's rate limits and the 429 responses so far."""

    def __init__(self, allowance: ChannelLimits, now: float) -> None:
        self._limits = allowance
        self._tokens = allowance.burst
        self._counted_at = now
        self._draft_sent_at: dict[str, float] = {}
        """For each draft on show, by its marker, when it was last sent."""
        self._lane_paused_until: dict[str, float] = {}
        self._post_paused_until: dict[str, float] = {}
        self._failures: dict[str, int] = {}
        """For each post, by its marker, how often it has failed."""
        self._created_at_by_place: dict[str, float] = {}
        """For each place, when a message was last created in it."""
        self._slow_until = _NEVER
        """Until when automation's new posts are slowed down."""
        self._automation_created_at = _NEVER
        self._automation_paused_until: dict[str, float] = {}
        """For each place in which a post of automation's has failed, until when the others wait."""
        self._served_at: dict[str, float] = {}
        """For each webhook route and job, when it last created a message."""
        self._storm_until: dict[str, float] = {}
        """For each place, until when automation's posts in it are grouped."""

    def plan(self, due: Sequence[OutboxEntry], in_flight: Collection[OutboxEntry], now: float) -> SendPlan:
        """Choose the posts to send now, and count them against the rate limit. `due` is oldest first."""
        self._advance_clock(now)
        self._detect_storms(due, now)
        # A send can give its post a new address, and so a new line, before it ends.
        sending_markers = {post.marker for post in in_flight}
        busy_lines = {_line_of(post) for post in (*in_flight, *due) if post.marker in sending_markers}
        busy_lanes = {self._lane(post, creating=_is_new(post)) for post in in_flight if not post.is_follower}
        # Automation sends few posts at a time in a place, so that it cannot use up a burst before the first 429 comes
        # back. A long queue gets more at a time, because the queue is read again for each round.
        max_automation_sends = 1 + len(due) // POSTS_PER_EXTRA_SEND
        automation_sends = Counter(post.thread.place for post in in_flight if post.automation and _is_new(post))

        chosen = []
        wait = float("inf")
        is_saving_for_draft = False
        for urgency, post in self._sort_by_urgency(_without_overtakers(due), due):
            lane = self._lane(post, creating=_is_new(post))
            yields = _yields_to_people(post, urgency)
            if _line_of(post) in busy_lines or (lane in self._lane_paused_until and lane in busy_lanes):
                continue
            if post.draft and is_saving_for_draft:
                continue
            if yields and automation_sends[post.thread.place] >= max_automation_sends:
                continue

            pause = max(self._lane_paused_until.get(lane, 0), self._post_paused_until.get(post.marker, 0)) - now
            if yields:
                pause = max(pause, self._seconds_until_automation_may_post(post, now))
            delay = max(pause, self._seconds_until_affordable(post, now))
            if delay > 0:
                wait = min(wait, delay)
                # Tokens are saved up for the draft that has waited longest. Otherwise cheaper drafts would always win.
                if post.draft and pause <= 0 and self._tokens < self._tokens_needed(post) <= self._limits.burst:
                    is_saving_for_draft = True
                continue

            chosen.append(post)
            busy_lines.add(_line_of(post))
            busy_lanes.add(lane)
            automation_sends[post.thread.place] += yields
            self._record_send(post, now)
        return SendPlan(chosen, wait)

    def has_storm(self, place: str) -> bool:
        """Whether automation's posts in this place are to be grouped."""
        return place in self._storm_until

    def spend(self, *, creating: bool, cost: int = 1) -> None:
        """Take tokens for a request. A new message is free unless the platform has one limit for all requests."""
        if self._limits.shared or not creating:
            self._tokens = max(0, self._tokens - cost)

    def record_rate_limit(self, post: OutboxEntry, seconds: float, now: float, *, creating: bool) -> None:
        """Record a 429 that asks for a pause of so many seconds."""
        self._lane_paused_until[self._lane(post, creating=creating)] = now + seconds
        self._post_paused_until[post.marker] = now + seconds
        if creating or self._limits.shared:
            self._slow_until = max(self._slow_until, now + seconds + SLOW_SECONDS)
        if self._limits.shared or not creating:
            self._tokens = 0
            self._counted_at = now

    def record_failure(self, post: OutboxEntry, seconds: float | None, now: float) -> None:
        """Record a failed send. The post waits for `seconds`, or else for a time that doubles with each failure."""
        failures = self._failures.get(post.marker, 0) + 1
        self._failures[post.marker] = failures
        pause = seconds or min(0.25 * 2 ** min(failures, 10), 30)
        self._post_paused_until[post.marker] = now + pause
        if post.automation:
            # In an outage, each post that is tried must later be looked for, and can no longer be grouped.
            self._automation_paused_until[post.thread.place] = now + pause / 2

    def record_finished(self, post: OutboxEntry) -> None:
        """Forget a post that has been sent or given up."""
        self._failures.pop(post.marker, None)
        self._post_paused_until.pop(post.marker, None)

    def _sort_by_urgency(
        self, posts: Sequence[OutboxEntry], due: Sequence[OutboxEntry]
    ) -> list[tuple[SendPriority, OutboxEntry]]:
        """Sort posts by urgency. A post is as urgent as any that waits behind it, and a group as any of its members.

        An edit of the text before a prompt gets the prompt's urgency only if there are enough tokens for both.
        """
        has_spare_tokens = self._tokens >= self._limits.prompt_cost + 1
        line_urgency: dict[Line, SendPriority] = {}
        for post in due:
            line = _line_of(post)
            line_urgency[line] = min(_priority_of(post), line_urgency.get(line, SendPriority.DRAFT))
        group_urgency: dict[str | None, SendPriority] = {}
        for post in due:
            if post.leader:
                so_far = group_urgency.get(post.leader, SendPriority.DRAFT)
                group_urgency[post.leader] = min(line_urgency[_line_of(post)], so_far)

        def urgency(post: OutboxEntry) -> SendPriority:
            if _priority_of(post) in _CAN_INHERIT_URGENCY and (has_spare_tokens or _is_new(post)):
                return group_urgency.get(post.leader, line_urgency[_line_of(post)])
            return _priority_of(post)

        def last_served(post: OutboxEntry) -> float:
            """Break ties, so that drafts take turns, and so do webhook routes and jobs."""
            if post.draft:
                return self._draft_sent_at.get(post.marker, _NEVER)
            return self._served_at.get(post.automation, _NEVER)

        ranked = [(urgency(post), post) for post in posts]
        return sorted(ranked, key=lambda pair: (pair[0], last_served(pair[1])))

    def _detect_storms(self, due: Sequence[OutboxEntry], now: float) -> None:
        """Start or extend storms. A storm starts only after a 429, and lasts while posts keep waiting."""
        if now >= self._slow_until and not self._storm_until:
            return
        gap = 1 / self._limits.per_second if self._limits.shared else 1
        unsent = (post for post in due if post.automation and _is_new(post) and not (post.draft or post.is_follower))
        for place, count in Counter(post.thread.place for post in unsent).items():
            starts = count * gap > STORM_SECONDS and now < self._slow_until
            continues = count > 1 and self.has_storm(place)
            if starts or continues:
                self._storm_until[place] = now + STORM_SECONDS
                self._slow_until = max(self._slow_until, now + STORM_SECONDS)

    def _seconds_until_automation_may_post(self, post: OutboxEntry, now: float) -> float:
        limits = self._limits
        place = post.thread.place
        paused = self._automation_paused_until.get(place, now) - now
        if now >= self._slow_until:
            return paused
        if post.draft:
            slowdown = self._slow_until - now
        elif limits.shared:
            # Automation leaves enough tokens for a person's prompt.
            slowdown = (limits.prompt_cost + 1 - self._tokens) / limits.per_second
        else:
            in_place = self._created_at_by_place.get(place, _NEVER) + AUTOMATION_PLACE_GAP
            slowdown = max(in_place, self._automation_created_at + AUTOMATION_ACCOUNT_GAP) - now
        return max(paused, slowdown)

    def _lane(self, post: OutboxEntry, *, creating: bool) -> str:
        """Name the lane of a request for this post."""
        if self._limits.shared:
            return "all"
        if post.private_to:
            return "private"
        return f"create {post.thread.place}" if creating else "edit"

    def _advance_clock(self, now: float) -> None:
        """Add the tokens that time has earned, and forget the pauses that are over."""
        earned = (now - self._counted_at) * self._limits.per_second
        self._tokens = min(self._limits.burst, self._tokens + earned)
        self._counted_at = now
        self._lane_paused_until = _later_than(self._lane_paused_until, now - STRAIN_SECONDS)
        self._created_at_by_place = _later_than(self._created_at_by_place, now - AUTOMATION_PLACE_GAP)
        self._automation_paused_until = _later_than(self._automation_paused_until, now)
        self._storm_until = _later_than(self._storm_until, now)
        self._served_at = _later_than(self._served_at, now - SLOW_SECONDS)

    def _seconds_until_affordable(self, post: OutboxEntry, now: float) -> float:
        """Return the seconds until there are spare tokens for a closed prompt or a draft. Other posts never wait."""
        if _priority_of(post) not in (SendPriority.CLOSED_PROMPT, SendPriority.DRAFT):
            return 0
        place_delay = 0.0
        begins = post.draft and _is_new(post) and post.marker not in self._draft_sent_at
        if begins and not self._limits.shared and post.thread.place in self._created_at_by_place:
            place_delay = self._created_at_by_place[post.thread.place] + PLACE_SECONDS - now
        return max((self._tokens_needed(post) - self._tokens) / self._limits.per_second, place_delay)

    def _tokens_needed(self, post: OutboxEntry) -> int:
        """Return how many tokens there must be for a closed prompt or a draft to go."""
        needed = 1 + len(self._draft_sent_at)
        if post.draft and self._limits.shared:
            needed += self._limits.prompt_cost + 1
        # A draft that starts now needs a token for its own final edit too.
        return needed + (post.draft and post.marker not in self._draft_sent_at)

    def _record_send(self, post: OutboxEntry, now: float) -> None:
        if not post.thread.place:
            return  # In this round the post only gets its DM opened, and is not sent.
        creating = _is_new(post)
        self.spend(creating=creating, cost=self._limits.prompt_cost if creating and post.content.prompt_id else 1)
        if creating and not post.private_to:
            self._created_at_by_place[post.thread.place] = now
        if creating and post.automation:
            self._automation_created_at = now
            self._served_at[post.automation] = now
        if post.draft:
            self._draft_sent_at[post.marker] = now
        else:
            self._draft_sent_at.pop(post.marker, None)


def _later_than(times: dict[str, float], cutoff: float) -> dict[str, float]:
    return {key: at for key, at in times.items() if at > cutoff}


def _yields_to_people(post: OutboxEntry, urgency: SendPriority) -> bool:
    """Whether the post is a new message of automation's that holds up no post for a person."""
    return bool(post.automation) and _is_new(post) and urgency > SendPriority.FINAL


def _without_overtakers(due: Sequence[OutboxEntry]) -> list[OutboxEntry]:
    """Leave out new posts that would overtake an earlier one. A draft that has not started holds up nothing."""
    waiting: set[Line] = set()
    free = []
    for post in due:
        if not (post.is_follower or (_is_new(post) and _line_of(post) in waiting)):
            free.append(post)
        unsent = _is_new(post) or not all(part.ref for part in post.parts)
        # Within a thread, a follower's leader stands for it.
        if unsent and not post.draft and (post.opens_thread or not post.is_follower):
            waiting.add(_line_of(post))
    return free
