"""Finds the people whom the model's text mentions as `@Name`, so that the platform can notify them."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from markdown_it import MarkdownIt

from storage.records import Message, MessageRole, Person

MAX_MENTIONS = 10
_MARKDOWN = MarkdownIt("commonmark", {"html": False})
_ADDRESS = re.compile(r"(?:://|\bwww\.)\S+|(?<=\w)@[\w-]+\.\w")
"""The part of a web or an email address that could be mistaken for a mention."""


def find_mentions(text: str, history: Sequence[Message]) -> tuple[Person, ...]:
    """Return the people of the conversation whom the text mentions, each under the name as it is written there.

    A first name or an id counts too, in any letter case. A name that two people share means the one whom a request
    has tagged, or else neither.
    """
    known = (person for message in history for person in (message.author, *message.mentions, *message.behalf))
    people = {person.id: person for person in known if person and person.id and not person.automatic}
    tagged = {
        person.id for message in history if message.role is not MessageRole.CONTEXT for person in message.mentions
    }
    by_name = _index_by_name(people.values())
    if not by_name:
        return ()
    mentioned: dict[str, Person] = {}
    longest_first = "|".join(map(re.escape, sorted(by_name, key=len, reverse=True)))
    for written in re.findall(rf"(?<![a-z0-9])@({longest_first})(?![\w-]|/\w)", _prose(text), re.IGNORECASE):
        candidates = by_name[written.lower()]
        candidates = [person for person in candidates if person.id in tagged] or candidates
        if len(candidates) == 1:
            mentioned.setdefault(written, replace(candidates[0], name=written))
    return tuple(mentioned.values())[:MAX_MENTIONS]


def _index_by_name(people: Collection[Person]) -> defaultdict[str, list[Person]]:
    """Index people by lower-case id, full name and first name. If these clash, the earlier kind of name wins."""
    by_name: defaultdict[str, list[Person]] = defaultdict(list)
    for name_of in (_bare_id, lambda person: person.name, lambda person: person.name.partition(" ")[0]):
        taken = set(by_name)
        for person in people:
            name = name_of(person).lower()
            if name and name not in taken:
                by_name[name].append(person)
    return by_name


def _bare_id(person: Person) -> str:
    return person.id.partition(":")[2].removeprefix("@")


def _prose(markdown: str) -> str:
    """Return the text without its code, links and addresses."""
    kept = []
    in_link = False
    for block in _MARKDOWN.parse(markdown):
        for token in block.children or ():
            if token.type in ("link_open", "link_close"):
                in_link = token.nesting > 0
            if not in_link and token.tag in ("", "em", "strong"):
                # The markup is kept, because a name may contain what looks like emphasis.
                kept.append(token.content or token.markup)
            else:
                kept.append("\n")
        kept.append("\n")
    return _ADDRESS.sub(" ", "".join(kept))
