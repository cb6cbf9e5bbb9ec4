"""Records a person's response to a prompt: an approval, a denial or an answer.

No tool runs here. The prompt is closed and its session is woken. At its next commit the turn's `ApprovalGate`
finds the closed prompt, and starts or refuses the call.
"""

from dataclasses import dataclass, replace
from enum import StrEnum, auto

from sqlalchemy import Connection

from agent import wording
from agent.dispatch.contract import Dispatcher, Topic
from agent.outlet import Outlet
from agent.permissions import asking, phrasing, votes
from agent.permissions.directory import API, Directory
from agent.permissions.scopes import GRANT_SECONDS
from storage import inputs, prompts, sessions
from storage.records import Person, Prompt, PromptKind, PromptState


class Choice(StrEnum):
    """The ways in which a person can respond to a prompt."""

    APPROVE = auto()
    SESSION = auto()
    """Approve this call, and the calls in its scope for the rest of the session."""
    DENY = auto()
    ANSWER = auto()


@dataclass(frozen=True)
class Refusal:
    """The reason why a person's response changed nothing."""

    text: str
    private: bool = False
    """Whether only that person should see the text, because they have no say in the prompt."""


@dataclass(frozen=True)
class Decisions:
    """Checks that a person may respond to a prompt, records the response, and wakes the prompt's session."""

    directory: Directory
    dispatcher: Dispatcher

    def decide(
        self, conn: Connection, prompt_id: str, person: Person, choice: Choice, text: str, now: float
    ) -> Refusal | None:
        """Record a response. Return None if it was accepted, or else why it was not.

        `text` is the reason for a denial, or the option that answers a question. An answer in the person's own words
        is not stored here: it follows as a message, which they can edit and delete like any other. Only a live prompt
        stores the words themselves, because they go to a tool and not to the model.
        """
        prompt = prompts.get(conn, prompt_id)
        if not prompt:
            return Refusal("There is no prompt with that id. `!status` lists this thread's open ones.")
        outlet = Outlet(conn, self.dispatcher, sessions.lock(conn, prompt.session_id), now)
        # Read again under the lock, so that no vote is lost.
        prompt = prompts.get(conn, prompt_id) or prompt
        if refusal := self._check_person(prompt, person, choice):
            asking.audit(outlet, prompt, "attempt refused", person, choice)
            return refusal
        prompt = self._close_if_outdated(outlet, prompt)
        if refusal := self._check_choice(prompt, person, choice):
            return refusal

        if choice is Choice.DENY:
            _deny(outlet, prompt, person, text)
        elif choice is Choice.ANSWER:
            _answer(outlet, prompt, person, text)
        else:
            self._approve(outlet, prompt, person, choice)

        if prompt.live:
            self.dispatcher.signal(conn, Topic.SESSION, prompt.session_id)
        else:
            self.dispatcher.wake(conn, outlet.session)
        return None

    def _check_person(self, prompt: Prompt, person: Person, choice: Choice) -> Refusal | None:
        """Refuse a person who has no say in the prompt."""
        if person.id == API.id:
            return Refusal("The operator's token decides no prompt. That takes a person.", private=True)
        if choice is Choice.ANSWER:
            if votes.may_answer(self.directory, prompt, person):
                return None
            return Refusal(f"That question is for {wording.escape(prompt.authors[0].name)}.", private=True)
        may_decide = votes.may_deny if choice is Choice.DENY else votes.may_approve
        if may_decide(self.directory, prompt, person):
            return None
        text = f"You can't decide this prompt, so it stays as it is. That is for {phrasing.deciders(prompt)}."
        if not self.directory.groups.complete:
            text += " I can't read the user groups at the moment."
        return Refusal(wording.escape(text), private=True)

    def _close_if_outdated(self, outlet: Outlet, prompt: Prompt) -> Prompt:
        """Close a prompt whose time is up, or whose requester has sent a message that the turn has not read yet."""
        prompt = asking.expire_if_due(outlet, prompt)
        if prompt.live and prompt.kind is PromptKind.QUESTION:
            return prompt
        requester = prompt.authors[0]
        if votes.steered_by(self.directory, requester, inputs.unread(outlet.conn, prompt.session_id)):
            return asking.withdraw(outlet, prompt, wording.new_message_from(requester))
        return prompt

    def _check_choice(self, prompt: Prompt, person: Person, choice: Choice) -> Refusal | None:
        """Refuse a choice that the prompt does not accept in its current state."""
        if prompt.state is not PromptState.OPEN:
            return Refusal(f"That prompt is already closed. {wording.escape(prompt.outcome)}")
        if choice is Choice.DENY:
            return None
        if (choice is Choice.ANSWER) != (prompt.kind is PromptKind.QUESTION):
            return Refusal("That is a question, so just reply to it.")
        if choice is Choice.ANSWER:
            return None
        if choice is Choice.SESSION and not prompt.scope:
            return Refusal(f"This can only be approved once: `!approve {prompt.id}`.")
        if self.directory.key(person) in map(self.directory.key, prompt.votes):
            return Refusal("Your approval is already counted. The prompt waits for someone else's.")
        return None

    def _approve(self, outlet: Outlet, prompt: Prompt, person: Person, choice: Choice) -> None:
        """Count the person's vote, and close the prompt if it now has enough votes."""
        prompt = replace(prompt, votes=(*prompt.votes, person))
        approved = f"Approved by {' and '.join(voter.name for voter in prompt.votes)}"
        missing = votes.missing(self.directory, prompt)
        if missing:
            asking.save(outlet, prompt, f"{approved}; {missing} more needed. {phrasing.footer(prompt, outlet.now)}")
            asking.audit(outlet, prompt, "approved in part", person, f"{missing} more needed")
        elif choice is Choice.SESSION:
            requester = self.directory.key(prompt.authors[0])
            prompts.grant(outlet.conn, outlet.session.family, prompt, requester, outlet.now + GRANT_SECONDS)
            asking.close(outlet, prompt, PromptState.APPROVED, f"{approved} for this session.", person)
        else:
            asking.close(outlet, prompt, PromptState.APPROVED, f"{approved}.", person)


def _deny(outlet: Outlet, prompt: Prompt, person: Person, text: str) -> None:
    reason = wording.one_line(text, 500).strip()
    outcome = f"Denied by {person.name}: {reason}" if reason else f"Denied by {person.name}."
    # The reason is also stored by itself, so that its words can be found and removed if their message is deleted.
    asking.close(outlet, replace(prompt, answer=reason), PromptState.DENIED, outcome, person)


def _answer(outlet: Outlet, prompt: Prompt, person: Person, text: str) -> None:
    option = chosen(prompt, text)
    outcome = f"{person.name} answered: {option}" if option else f"{person.name} answered."
    if prompt.live:
        answer = option or text
    elif option:
        answer = outcome
    else:
        answer = f"{person.name} answers in the next message."
    asking.close(outlet, replace(prompt, answer=answer), PromptState.ANSWERED, outcome, person)


def chosen(prompt: Prompt, text: str) -> str | None:
    """Return the option of a question that a reply names, in full or by its number."""
    by_number = {str(number): option for number, option in enumerate(prompt.options, 1)}
    by_text = {option.casefold(): option for option in prompt.options}
    return (by_number | by_text).get(text.strip().casefold()) or by_number.get(text.strip(" .)"))
