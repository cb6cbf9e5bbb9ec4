"""Records of where stored content came from: whose rights produced it, and which messages and files it copied."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class AuthorRights:
    """The conditions in the permission rules that one person met when a tool call was made for them."""

    person: str
    required: tuple[tuple[str, ...], ...] = ()
    """Lists of people. A reader must be on every list."""
    excluded: tuple[str, ...] = ()
    """People whom a rule restricts. A reader must not be one of them."""


@dataclass(frozen=True, slots=True)
class VisibilityRestriction:
    """One limit on who may see some content. A reader must meet every field that is set."""

    owners: tuple[str, ...] = ()
    """Only these people may see the content, such as a result from a person's own account."""
    project: str = ""
    """Only those who may work in this project may see the content."""
    rights: tuple[AuthorRights, ...] = ()
    """Only those who have the rights of at least one of the turn's authors may see the content."""


Origin = tuple[VisibilityRestriction, ...]
"""All the restrictions on some content. With an empty origin, everyone who can see the session can see the content."""


def combine_origins(*origins: Origin) -> Origin:
    """Return the origin of content that was made from content with these origins."""
    return tuple(dict.fromkeys(restriction for origin in origins for restriction in origin))


@dataclass(frozen=True, slots=True)
class CopiedContent:
    """A record that a tool's result contains the text of a chat message, or the content of a file."""

    account: str = ""
    place: str = ""
    root: str = ""
    """The thread in which the message is a reply. Empty for a message at the top level."""
    message: str = ""
    """The platform's id for the message. Empty for one of the bot's own stored answers."""
    author: str = ""
    """The id of the message's author. Empty for a bot."""
    mark: str = ""
    """The text that comes just before the message's text, on its line of the result."""
    blob: str = ""
    """The file's key in the blob store."""
