"""Pure functions that say who may decide a prompt, and whether it has enough approvals."""

from collections.abc import Iterable

from agent.permissions.directory import API_CALLER, UserDirectory
from storage.records import ApprovalRequirement, PendingMessage, Person, UserPrompt


def can_decide(person: Person) -> bool:
    """Whether this is a real person. A webhook, a job and the operator's API token can decide no prompt."""
    return not person.automatic and person.id != API_CALLER.id


def may_approve(directory: UserDirectory, prompt: UserPrompt, person: Person) -> bool:
    return any(_vote_counts(directory, prompt, requirement, person) for requirement in prompt.terms)


def may_deny(directory: UserDirectory, prompt: UserPrompt, person: Person) -> bool:
    """Whether the person may approve, or is the requester. A requester who is not blocked can always cancel."""
    is_requester = directory.person_key(person) == directory.person_key(prompt.authors[0])
    return may_approve(directory, prompt, person) or (is_requester and not directory.is_blocked(person))


def may_answer(directory: UserDirectory, prompt: UserPrompt, person: Person) -> bool:
    """Whether the person is one of the turn's authors. An answer steers the turn, so only they may give one."""
    is_author = directory.person_key(person) in map(directory.person_key, prompt.authors)
    return is_author and not directory.is_blocked(person)


def awaited_approvers(directory: UserDirectory, prompt: UserPrompt) -> list[str]:
    """Return one id for each person whom the rules name and whose approval would still count."""
    ids_by_key: dict[str, str] = {}
    for requirement in prompt.terms:
        if not _missing_for(directory, prompt, requirement):
            continue
        for person_id in directory.listed_people(_people_to_ask(directory, prompt, requirement)):
            person = Person(person_id, "")
            if _vote_counts(directory, prompt, requirement, person):
                ids_by_key.setdefault(directory.person_key(person), person_id)
    voted = {directory.person_key(voter) for voter in prompt.votes}
    return [person_id for key, person_id in ids_by_key.items() if key not in voted]


def has_steered(directory: UserDirectory, requester: Person, unread: Iterable[PendingMessage]) -> bool:
    """Whether the requester has sent a new message, which withdraws whatever is waiting for approval."""
    return any(
        message.steers and directory.person_key(message.author) == directory.person_key(requester) for message in unread
    )


def missing_votes(directory: UserDirectory, prompt: UserPrompt) -> int:
    """Return the least number of further approvals that the prompt needs."""
    return max(_missing_for(directory, prompt, requirement) for requirement in prompt.terms)


def is_void(directory: UserDirectory, prompt: UserPrompt) -> bool:
    """Whether an approved prompt depends on the vote of a person who has since been blocked."""
    return any(map(directory.is_blocked, prompt.votes)) and missing_votes(directory, prompt) > 0


def _people_to_ask(directory: UserDirectory, prompt: UserPrompt, requirement: ApprovalRequirement) -> tuple[str, ...]:
    """Return the rule's approvers, or else the requester. Admins are added if the requester is not enough."""
    if requirement.approvers:
        return requirement.approvers
    requester = prompt.authors[0]
    if requirement.self_approve and requirement.quorum == 1 and can_decide(requester):
        return (requester.id,)
    return (requester.id, *directory.access.admins)


def _missing_for(directory: UserDirectory, prompt: UserPrompt, requirement: ApprovalRequirement) -> int:
    counted = {
        directory.person_key(voter) for voter in prompt.votes if _vote_counts(directory, prompt, requirement, voter)
    }
    return max(0, requirement.quorum - len(counted))


def _vote_counts(
    directory: UserDirectory, prompt: UserPrompt, requirement: ApprovalRequirement, person: Person
) -> bool:
    key = directory.person_key(person)
    if person.id == API_CALLER.id:
        return False
    if not requirement.self_approve and key in map(directory.person_key, prompt.authors):
        return False
    if requirement.approvers:
        return directory.matches(person, requirement.approvers)
    return directory.is_admin(person) or (key == directory.person_key(prompt.authors[0]) and directory.admits(person))
