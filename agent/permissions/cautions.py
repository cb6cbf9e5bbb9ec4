"""The reasons, apart from the configured rules, why a call needs an approval: outsiders and credential files."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto

from agent.permissions.resources import CREDENTIALS, Hold, Resource
from agent.tools.contract import Caution
from agent.wording import escape, one_line


class Outsiders(Enum):
    """Whether people from outside the organisation can read a session's place."""

    NONE = auto()
    PRESENT = auto()
    UNKNOWN = auto()
    """The platform did not say. This is treated like `PRESENT`."""


_OUTSIDER_WARNINGS = {
    Outsiders.PRESENT: "People from outside can read this place, and this call uses an internal source.",
    Outsiders.UNKNOWN: "I could not find out who can read this place, and this call uses an internal source.",
}


def for_outsiders(outsiders: Outsiders) -> Caution | None:
    """Return the reason to ask before a call uses an internal source. None if the place has no outsiders."""
    return None if outsiders is Outsiders.NONE else Caution(_OUTSIDER_WARNINGS[outsiders], grantable=True)


def for_credentials(holds: Sequence[tuple[Resource, Hold]]) -> Caution | None:
    """Return the reason to ask before a call reads credential files. None if it names no such file."""
    files = [resource for resource, hold in holds if hold.rule == CREDENTIALS]
    if not files:
        return None
    text = f"This uses {names_of(files)}, which usually holds credentials. They may reach the model and this thread."
    return Caution(text, grantable=True)


def names_of(resources: Iterable[Resource]) -> str:
    """Return the paths or URLs in bold Markdown, separated by commas."""
    return ", ".join(dict.fromkeys(f"**{escape(one_line(resource.name, 300))}**" for resource in resources))


def combined(*reasons: Caution | None) -> Caution | None:
    """Merge reasons into one, which can be approved for the session only if each of them can."""
    given = [reason for reason in reasons if reason]
    if not given:
        return None
    return Caution(" ".join(reason.text for reason in given), grantable=all(reason.grantable for reason in given))
