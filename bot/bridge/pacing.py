"""Chooses which of an account's posts go out now. It does no I/O, and is told the time.

People's prompts and final text are held back only by a real 429. After a 429, automation's new posts slow down, so
that there is room for people. Closed prompts and drafts spend what is spare, which is what is left once every draft on
show has its final edit set aside.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum

from channels.contract import Allowance
from storage.records import Post, PostKind, Thread

STRAIN_SECONDS = 10.0
"""For this long after a 429 ends, its lane sends one post at a time, so that the most pressing goes first."""
PLACE_SECONDS = 1.0
"""A draft is not begun this soon after another new message in its place."""
SLOW_SECONDS = 60.0
"""For this long after a 429 ends, automation's new posts keep to the following two gaps."""
AUTOMATION_PLACE_GAP = 1.25
"""Slack takes one message a second in a channel."""
AUTOMATION_ACCOUNT_GAP = 0.3
"""Slack takes a few hundred messages a minute in a workspace."""
POSTS_FOR_ONE_MORE = 25
STORM_SECONDS = 15.0
"""Automation's posts in a place are grouped once they would take longer than this to send one by one."""

Line = tuple[Thread, str | None]
"""Posts that must appear in order: those of a thread, or those for one person in it."""


class Rank(IntEnum):
    PROMPT = 0
    FINAL = 1
    AUTOMATION_PROMPT = 2
    """A storm of alerts can bring as many prompts."""
    COPY = 3
    """A DM to an approver. There can be many, and each may cost as much as several answers."""
    CLOSED_PROMPT = 4
    AUTOMATION = 5
    DRAFT = 6


def line_of(post: Post) -> Line:
    return post.thread, post.session_id if post.opens_thread else post.private_to


def is_new(post: Post) -> bool:
    return not (post.parts and post.parts[0].ref)


def rank(post: Post) -> Rank:
    if post.draft:
        return Rank.DRAFT
    if post.content.prompt_id:
        return Rank.AUTOMATION_PROMPT if post.automation else Rank.PROMPT if post.session_id else Rank.COPY
    if post.kind in (PostKind.PROMPT, PostKind.QUESTION) and not is_new(post):
        return Rank.CLOSED_PROMPT
    return Rank.AUTOMATION if post.automation else Rank.FINAL


@dataclass(frozen=True)
class Plan:
    posts: list[Post]
    wait: float
    """Seconds until something that was held back may go."""


class Pacer:
    def __init__(self, allowance: Allowance, now: float) -> None:
        self._allowance = allowance
        self._tokens = allowance.burst
        self._counted_at = now
        self._streaming: dict[str, float] = {}
        self._lane_paused: dict[str, float] = {}
        self._post_paused: dict[str, float] = {}
        self._failures: dict[str, int] = {}
        self._created_in: dict[str, float] = {}
        self._slow_until = self._automation_created_at = float("-inf")
        self._automation_paused: dict[str, float] = {}
        self._served_at: dict[str, float] = {}
        self._storm_until: dict[str, float] = {}

    def plan(self, due: Sequence[Post], in_flight: Collection[Post], now: float) -> Plan:
        """`due` is oldest first. What is chosen is counted as spent."""
        self._catch_up(now)
        self._notice_storms(due, now)
        # A send can give its post a new address, and so a new line, before it ends.
        markers = {post.marker for post in in_flight}
        lines = {line_of(post) for post in (*in_flight, *due) if post.marker in markers}
        lanes = {self._lane(post, creating=is_new(post)) for post in in_flight if not post.is_follower}
        # Few at a time in a place, so that automation can't use up a burst before the first 429 is heard. A long
        # queue gets more, since it is read again for each round.
        most_at_once = 1 + len(due) // POSTS_FOR_ONE_MORE
        sending = Counter(post.thread.place for post in in_flight if post.automation and is_new(post))
        chosen, wait, saving = [], float("inf"), False
        for urgency, post in self._by_urgency(_unblocked(due), due):
            lane, yields = self._lane(post, creating=is_new(post)), _yields(post, urgency)
            if line_of(post) in lines or (lane in self._lane_paused and lane in lanes) or (post.draft and saving):
                continue
            if yields and sending[post.thread.place] >= most_at_once:
                continue
            paused = max(self._lane_paused.get(lane, 0), self._post_paused.get(post.marker, 0)) - now
            if yields:
                paused = max(paused, self._until_automation_may_post(post, now))
            if (delay := max(paused, self._until_affordable(post, now))) > 0:
                wait = min(wait, delay)
                # The draft that has waited longest is saved up for, or those that need less would take every turn.
                saving |= post.draft and paused <= 0 and self._tokens < self._needed(post) <= self._allowance.burst
                continue
            chosen.append(post)
            lines.add(line_of(post))
            lanes.add(lane)
            sending[post.thread.place] += yields
            self._begin(post, now)
        return Plan(chosen, wait)

    def has_storm(self, place: str) -> bool:
        """Whether automation's posts in this place are to be grouped."""
        return place in self._storm_until

    def spend(self, *, creating: bool, cost: int = 1) -> None:
        if self._allowance.shared or not creating:
            self._tokens = max(0, self._tokens - cost)

    def limited(self, post: Post, seconds: float, now: float, *, creating: bool) -> None:
        self._lane_paused[self._lane(post, creating=creating)] = self._post_paused[post.marker] = now + seconds
        if creating or self._allowance.shared:
            self._slow_until = max(self._slow_until, now + seconds + SLOW_SECONDS)
        if self._allowance.shared or not creating:
            self._tokens, self._counted_at = 0, now

    def failed(self, post: Post, seconds: float | None, now: float) -> None:
        failures = self._failures[post.marker] = self._failures.get(post.marker, 0) + 1
        pause = seconds or min(0.25 * 2 ** min(failures, 10), 30)
        self._post_paused[post.marker] = now + pause
        if post.automation:
            # In an outage, each post that is tried must later be looked for, and can no longer be grouped.
            self._automation_paused[post.thread.place] = now + pause / 2

    def finished(self, post: Post) -> None:
        self._failures.pop(post.marker, None)
        self._post_paused.pop(post.marker, None)

    def _by_urgency(self, posts: Sequence[Post], due: Sequence[Post]) -> list[tuple[Rank, Post]]:
        """A post is as urgent as any that waits behind it, and a group as any of its members.

        An edit of the words before a prompt goes with the prompt only if the allowance is enough for both.
        """
        roomy = self._tokens >= self._allowance.prompt_cost + 1
        of_line: dict[Line, Rank] = {}
        for post in due:
            of_line[line_of(post)] = min(rank(post), of_line.get(line_of(post), Rank.DRAFT))
        of_group: dict[str | None, Rank] = {}
        for post in (each for each in due if each.leader):
            of_group[post.leader] = min(of_line[line_of(post)], of_group.get(post.leader, Rank.DRAFT))

        def urgency(post: Post) -> Rank:
            leads_up = rank(post) in (Rank.FINAL, Rank.AUTOMATION, Rank.AUTOMATION_PROMPT) and (roomy or is_new(post))
            return of_group.get(post.leader, of_line[line_of(post)]) if leads_up else rank(post)

        def last_served(post: Post) -> float:
            """Drafts take turns, and so do routes and jobs."""
            never = float("-inf")
            return (
                self._streaming.get(post.marker, never) if post.draft else self._served_at.get(post.automation, never)
            )

        return sorted(((urgency(post), post) for post in posts), key=lambda each: (each[0], last_served(each[1])))

    def _notice_storms(self, due: Sequence[Post], now: float) -> None:
        """Only a platform that has answered 429 is known to be slow. A storm lasts while posts keep waiting."""
        if now >= self._slow_until and not self._storm_until:
            return
        gap = 1 / self._allowance.per_second if self._allowance.shared else 1
        unsent = (post for post in due if post.automation and is_new(post) and not (post.draft or post.is_follower))
        for place, count in Counter(post.thread.place for post in unsent).items():
            if (count * gap > STORM_SECONDS and now < self._slow_until) or (count > 1 and self.has_storm(place)):
                self._storm_until[place] = now + STORM_SECONDS
                self._slow_until = max(self._slow_until, now + STORM_SECONDS)

    def _until_automation_may_post(self, post: Post, now: float) -> float:
        allowance, place = self._allowance, post.thread.place
        paused = self._automation_paused.get(place, now) - now
        if now >= self._slow_until:
            return paused
        if post.draft:
            slowed = self._slow_until - now
        elif allowance.shared:
            # It leaves enough for a person's prompt.
            slowed = (allowance.prompt_cost + 1 - self._tokens) / allowance.per_second
        else:
            in_place = self._created_in.get(place, float("-inf")) + AUTOMATION_PLACE_GAP
            slowed = max(in_place, self._automation_created_at + AUTOMATION_ACCOUNT_GAP) - now
        return max(paused, slowed)

    def _lane(self, post: Post, *, creating: bool) -> str:
        """What one 429 holds back."""
        if self._allowance.shared:
            return "all"
        return "private" if post.private_to else f"create {post.thread.place}" if creating else "edit"

    def _catch_up(self, now: float) -> None:
        earned = (now - self._counted_at) * self._allowance.per_second
        self._tokens, self._counted_at = min(self._allowance.burst, self._tokens + earned), now
        self._lane_paused = {lane: end for lane, end in self._lane_paused.items() if now < end + STRAIN_SECONDS}
        self._created_in = {place: at for place, at in self._created_in.items() if now < at + AUTOMATION_PLACE_GAP}
        self._automation_paused = {place: end for place, end in self._automation_paused.items() if now < end}
        self._storm_until = {place: end for place, end in self._storm_until.items() if now < end}
        self._served_at = {name: at for name, at in self._served_at.items() if now < at + SLOW_SECONDS}

    def _until_affordable(self, post: Post, now: float) -> float:
        if rank(post) not in (Rank.CLOSED_PROMPT, Rank.DRAFT):
            return 0
        crowded = 0.0
        begins = post.draft and is_new(post) and post.marker not in self._streaming
        if begins and not self._allowance.shared and post.thread.place in self._created_in:
            crowded = self._created_in[post.thread.place] + PLACE_SECONDS - now
        return max((self._needed(post) - self._tokens) / self._allowance.per_second, crowded)

    def _needed(self, post: Post) -> int:
        """The allowance that must be there for a closed prompt or a draft to go."""
        needed = 1 + len(self._streaming)
        if post.draft and self._allowance.shared:
            needed += self._allowance.prompt_cost + 1
        # A draft that begins needs its own final edit too.
        return needed + (post.draft and post.marker not in self._streaming)

    def _begin(self, post: Post, now: float) -> None:
        if not post.thread.place:
            return  # It only gets its DM's place this time round.
        creating = is_new(post)
        self.spend(creating=creating, cost=self._allowance.prompt_cost if creating and post.content.prompt_id else 1)
        if creating and not post.private_to:
            self._created_in[post.thread.place] = now
        if creating and post.automation:
            self._automation_created_at = self._served_at[post.automation] = now
        if post.draft:
            self._streaming[post.marker] = now
        else:
            self._streaming.pop(post.marker, None)


def _yields(post: Post, urgency: Rank) -> bool:
    """Whether it is a new message of automation's behind which no person's post waits."""
    return bool(post.automation) and is_new(post) and urgency > Rank.FINAL


def _unblocked(due: Sequence[Post]) -> list[Post]:
    """Leave out new posts that would overtake an earlier one. A draft that has not begun holds up nothing."""
    waiting: set[Line] = set()
    free = []
    for post in due:
        if not (post.is_follower or (is_new(post) and line_of(post) in waiting)):
            free.append(post)
        unsent = is_new(post) or not all(part.ref for part in post.parts)
        # Within a thread, a follower's leader stands for it.
        if unsent and not post.draft and (post.opens_thread or not post.is_follower):
            waiting.add(line_of(post))
    return free
