"""The reasons, apart from the configured rules, why a call needs an approval: outsiders and credential files."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto

from agent.matching.resources import CREDENTIALS_RULE, GuardedResource, ResourceRestriction
from agent.tools.base import ApprovalReason
from agent.util.formatting import escape_markdown, one_line


class OutsiderPresence(Enum):
    """Whether people from outside the organisation can read a session's place."""

    NONE = auto()
    PRESENT = auto()
    UNKNOWN = auto()
    """The platform did not say. This is treated like `PRESENT`."""


_OUTSIDER_WARNINGS = {
    OutsiderPresence.PRESENT: "People from outside can read this place, and this call uses an internal source.",
    OutsiderPresence.UNKNOWN: "I could not find out who can read this place, and this call uses an internal source.",
}


def for_outsiders(outsiders: OutsiderPresence) -> ApprovalReason | None:
    """Return the reason to ask before a call uses an internal source. None if the place has no outsiders."""
    return None if outsiders is OutsiderPresence.NONE else ApprovalReason(_OUTSIDER_WARNINGS[outsiders], grantable=True)


def for_credentials(holds: Sequence[tuple[GuardedResource, ResourceRestriction]]) -> ApprovalReason | None:
    """Return the reason to ask before a call reads credential files. None if it names no such file."""
    files = [resource for resource, hold in holds if hold.rule == CREDENTIALS_RULE]
    if not files:
        return None
    names = format_resource_names(files)
    text = f"This uses {names}, which usually holds credentials. They may reach the model and this thread."
    return ApprovalReason(text, grantable=True)


def format_resource_names(resources: Iterable[GuardedResource]) -> str:
    """Return the paths or URLs in bold Markdown, separated by commas."""
    return ", ".join(dict.fromkeys(f"**{escape_markdown(one_line(resource.name, 300))}**" for resource in resources))


def combine(*reasons: ApprovalReason | None) -> ApprovalReason | None:
    """Merge reasons into one, which can be approved for the session only if each of them can."""
    given = [reason for reason in reasons if reason]
    if not given:
        return None
    return ApprovalReason(
        " ".join(reason.text for reason in given), grantable=all(reason.grantable for reason in given)
    )
