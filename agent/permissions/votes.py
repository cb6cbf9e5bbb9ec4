"""Who may decide a prompt, and when enough of them have."""

from collections.abc import Iterable

from agent.permissions.directory import API, Directory
from storage.records import Input, Person, Prompt, Terms


def can_decide(person: Person) -> bool:
    """Not a webhook or a job, and not the operator's token."""
    return not person.automatic and person.id != API.id


def may_approve(directory: Directory, prompt: Prompt, person: Person) -> bool:
    return any(_counts(directory, prompt, terms, person) for terms in prompt.terms)


def may_answer(directory: Directory, prompt: Prompt, person: Person) -> bool:
    """An answer steers the turn, so it is for those whose rights the turn already has."""
    return not directory.blocks(person) and directory.key(person) in map(directory.key, prompt.authors)


def awaited(directory: Directory, prompt: Prompt) -> list[str]:
    """An id for each person who can be named, and whose approval would still count."""
    requester, admins = prompt.authors[0].id, directory.access.admins
    found: dict[str, str] = {}
    for terms in prompt.terms:
        if _missing(directory, prompt, terms):
            alone = terms.self_approve and terms.quorum == 1 and can_decide(prompt.authors[0])
            for each in directory.named(terms.approvers or ((requester,) if alone else (requester, *admins))):
                if _counts(directory, prompt, terms, Person(each, "")):
                    found.setdefault(directory.key(Person(each, "")), each)
    return [each for key, each in found.items() if key not in map(directory.key, prompt.votes)]


def may_deny(directory: Directory, prompt: Prompt, person: Person) -> bool:
    """A requester who is not blocked can always call off their own request."""
    is_requester = directory.key(person) == directory.key(prompt.authors[0])
    return may_approve(directory, prompt, person) or (is_requester and not directory.blocks(person))


def steered_by(directory: Directory, requester: Person, unread: Iterable[Input]) -> bool:
    """Whether the requester has written since, which takes back whatever waits for approval."""
    return any(each.steers and directory.key(each.author) == directory.key(requester) for each in unread)


def missing(directory: Directory, prompt: Prompt) -> int:
    """The least number of further approvals that the prompt needs."""
    return max(_missing(directory, prompt, terms) for terms in prompt.terms)


def is_void(directory: Directory, prompt: Prompt) -> bool:
    """Whether an approved prompt rests on the vote of a person who has been blocked since."""
    return any(map(directory.blocks, prompt.votes)) and missing(directory, prompt) > 0


def _missing(directory: Directory, prompt: Prompt, terms: Terms) -> int:
    counted = {directory.key(voter) for voter in prompt.votes if _counts(directory, prompt, terms, voter)}
    return max(0, terms.quorum - len(counted))


def _counts(directory: Directory, prompt: Prompt, terms: Terms, person: Person) -> bool:
    key = directory.key(person)
    if person.id == API.id:
        return False
    if not terms.self_approve and key in map(directory.key, prompt.authors):
        return False
    if terms.approvers:
        return directory.matches(person, terms.approvers)
    return directory.is_admin(person) or (key == directory.key(prompt.authors[0]) and directory.admits(person))
