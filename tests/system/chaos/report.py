"""Counts what became of the requests, from what the platform shows and the ledger holds. The bot is not asked."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.system.chaos.people import WITH_EFFECT

FAULTS = (
    "unanswered",
    "answered twice",
    "effects repeated",
    "effects before their approval",
    "effects missing with no notice",
    "drafts or prompts left open",
    "other posts twice",
)
FIGURES = ("effects", "effects reported unknown", "told to wait", "in a grouped post")


@dataclass
class Report:
    names: dict
    """For each heading, the requests that fall under it."""
    notes: dict = field(default_factory=dict)
    troubles: list = field(default_factory=list)

    @property
    def promise_kept(self):
        return not (self.troubles or any(self.names[fault] for fault in FAULTS))

    def __str__(self):
        lines = [
            f"{heading:32}{len(names):5}  {' '.join(names[:8]) if heading in FAULTS else ''}".rstrip()
            for heading, names in self.names.items()
        ]
        lines += [f"{heading:32}{note}" for heading, note in self.notes.items()]
        return "\n".join(f"  {line}" for line in (*lines, *self.troubles, "kept" if self.promise_kept else "BROKEN"))


def count(requests, shown, entries):
    threads, effects = defaultdict(list), Counter(entries)
    for post in shown:
        threads[post.thread or post.id].append(post)
    # A webhook's threads are known by its title, so that two threads for one delivery count as one.
    # In a storm, several deliveries share a thread.
    of_webhook, shared = defaultdict(list), set()
    for posts in (each for each in threads.values() if not each[0].thread):
        titles = set(re.findall(r"r\d{5}", posts[0].text))
        shared |= titles if len(titles) > 1 else set()
        for title in titles:
            of_webhook[title] += posts

    names = {heading: [] for heading in ("acknowledged", *FAULTS, *FIGURES)}
    for request in requests:
        posts = of_webhook[request.name] if request.is_webhook else threads[request.thread]
        texts, made = [post.text for post in posts if not post.draft], effects[request.entry]
        answers = sum(text.count(request.answer) for text in texts)
        others = [text for text in texts if request.answer not in text]
        unknown = any("its outcome is unknown" in text for text in texts)
        findings = {
            "acknowledged": request.acknowledged,
            "unanswered": request.acknowledged and not answers,
            "answered twice": answers > 1,
            "effects repeated": made > 1,
            "effects before their approval": request.effect_came_first,
            "effects missing with no notice": request.kind in WITH_EFFECT and answers and not (made or unknown),
            "drafts or prompts left open": any(post.draft or post.is_open_prompt for post in posts),
            "other posts twice": len(set(others)) < len(others) and request.name not in shared,
            "told to wait": any("I am waiting" in text for text in texts),
            "in a grouped post": request.name in shared,
            "effects": made,
            "effects reported unknown": unknown,
        }
        for heading in filter(findings.get, findings):
            names[heading].append(request.name)
    return Report(names)
