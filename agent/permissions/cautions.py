"""The reasons, apart from the rules, for which a call needs an approval."""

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
    """The platform did not say, which counts as present."""


_OUTSIDERS = {
    Outsiders.PRESENT: "People from outside can read this place, and this call uses an internal source.",
    Outsiders.UNKNOWN: "I could not find out who can read this place, and this call uses an internal source.",
}


def for_outsiders(outsiders: Outsiders) -> Caution | None:
    return None if outsiders is Outsiders.NONE else Caution(_OUTSIDERS[outsiders], grantable=True)


def for_credentials(holds: Sequence[tuple[Resource, Hold]]) -> Caution | None:
    if not (found := [resource for resource, hold in holds if hold.rule == CREDENTIALS]):
        return None
    told = f"This uses {names_of(found)}, which usually holds credentials. They may reach the model and this thread."
    return Caution(told, grantable=True)


def names_of(resources: Iterable[Resource]) -> str:
    """In Markdown."""
    return ", ".join(dict.fromkeys(f"**{escape(one_line(each.name, 300))}**" for each in resources))


def combined(*cautions: Caution | None) -> Caution | None:
    given = [each for each in cautions if each]
    return Caution(" ".join(each.text for each in given), all(each.grantable for each in given)) if given else None
