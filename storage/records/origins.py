"""Where stored content came from: whose rights produced it, and which messages and files it copied."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Rights:
    """The conditions on people, taken from the rules, that one person met when a call was made for them."""

    person: str
    required: tuple[tuple[str, ...], ...] = ()
    """Lists of people. A reader must be on every list."""
    excluded: tuple[str, ...] = ()
    """People whom a rule holds back. A reader must be none of them."""


@dataclass(frozen=True, slots=True)
class Restriction:
    """One limit on who may see some content. A reader must meet every field that is set."""

    owners: tuple[str, ...] = ()
    """The content is for these people alone, such as a result from a person's own account."""
    project: str = ""
    """The content is for those who may work in this project."""
    rights: tuple[Rights, ...] = ()
    """The content is for those who have the rights of at least one of the turn's authors."""


Origin = tuple[Restriction, ...]
"""All the limits on some content. Content with an empty origin is for everyone who can see its session."""


def combined(*origins: Origin) -> Origin:
    """The origin of content that was made from content of all these origins."""
    return tuple(dict.fromkeys(each for origin in origins for each in origin))


@dataclass(frozen=True, slots=True)
class Copy:
    """A note that a tool's result holds the words of a chat message, or the content of a file."""

    account: str = ""
    place: str = ""
    root: str = ""
    """The thread in which the message is a reply. Empty for a message at the top level."""
    message: str = ""
    """The platform's id for the message. Empty for one of the bot's own stored answers."""
    author: str = ""
    mark: str = ""
    """The text that comes just before the message's words, on their line of the result."""
    blob: str = ""
    """The file's key in the blob store."""
