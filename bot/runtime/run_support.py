"""The few things about runs of webhooks, jobs and workflows that the core needs too.

The automation feature creates and advances runs. The core wakes them after a pause, and groups their posts.
"""

from storage.records import Person

RUNS_WAKEUP_KEY = "runs"
"""The key under which the run worker is woken."""


def automation_identity(origin: str) -> Person:
    """Return the identity under which a webhook route, a job or a workflow acts. `origin` is like "job:NAME"."""
    kind, _, name = origin.partition(":")
    return Person(origin, f"{kind.capitalize()} {name}")


def own_post_note(text: str) -> str:
    """Return the note that tells a session about a post of the bot which none of its own turns wrote."""
    return f"You posted this:\n\n{text}"
