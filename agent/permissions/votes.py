"""Who may decide a prompt, and when enough of them have."""

from collections.abc import Iterable

from agent.permissions.directory import Directory
from storage.records import Input, Person, Prompt, Terms


def may_approve(directory: Directory, prompt: Prompt, person: Person) -> bool:
    return any(_counts(directory, prompt, terms, person) for terms in prompt.terms)


def may_deny(directory: Directory, prompt: Prompt, person: Person) -> bool:
    """The requester can always call off their own request."""
    return may_approve(directory, prompt, person) or directory.key(person) == directory.key(prompt.authors[0])


def steered_by(directory: Directory, requester: Person, unread: Iterable[Input]) -> bool:
    """Whether the requester has written since, which takes back whatever waits for approval."""
    return any(each.steers and directory.key(each.author) == directory.key(requester) for each in unread)


def missing(directory: Directory, prompt: Prompt) -> int:
    """The least number of further approvals that the prompt needs."""
    return max(
        max(
            0,
            terms.quorum - len({directory.key(v) for v in prompt.votes if _counts(directory, prompt, terms, v)}),
        )
        for terms in prompt.terms
    )


def _counts(directory: Directory, prompt: Prompt, terms: Terms, person: Person) -> bool:
    key = directory.key(person)
    if not terms.self_approve and key in map(directory.key, prompt.authors):
        return False
    if terms.approvers:
        return directory.matches(person, terms.approvers)
    return directory.is_admin(person) or (key == directory.key(prompt.authors[0]) and directory.admits(person))
