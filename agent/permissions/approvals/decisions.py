"""Records a person's response to a prompt: an approval, a denial or an answer.

No tool runs here. The prompt is closed and its session is woken. At its next commit the turn's `ApprovalGate`
finds the closed prompt, and starts or refuses the call.
"""

from dataclasses import dataclass, replace
from enum import StrEnum, auto

from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher, WakeupTopic
from agent.permissions.approvals import prompt_texts, user_prompts, votes
from agent.permissions.approvals.scopes import GRANT_SECONDS
from agent.permissions.directory import API_CALLER, UserDirectory
from agent.sessions.writer import SessionWriter
from agent.util import model_texts
from agent.util.formatting import escape_markdown, one_line
from storage.queries import inputs, prompts, sessions
from storage.records import Person, PromptKind, PromptState, UserPrompt
from storage.records.prompts import ATTEMPT_REFUSED


class DecisionChoice(StrEnum):
    """The ways in which a person can respond to a prompt."""

    APPROVE = auto()
    SESSION = auto()
    """Approve this call, and the calls in its scope for the rest of the session."""
    DENY = auto()
    ANSWER = auto()


@dataclass(frozen=True)
class DecisionRefusal:
    """The reason why a person's response changed nothing."""

    text: str
    private: bool = False
    """Whether only that person should see the text, because they have no say in the prompt."""


@dataclass(frozen=True)
class DecisionService:
    """Checks that a person may respond to a prompt, records the response, and wakes the prompt's session."""

    directory: UserDirectory
    dispatcher: Dispatcher

    def decide(
        self, conn: Connection, prompt_id: str, person: Person, choice: DecisionChoice, text: str, now: float
    ) -> DecisionRefusal | None:
        """Record a response. Return None if it was accepted, or else why it was not.

        `text` is the reason for a denial, or the option that answers a question. An answer in the person's own words
        is not stored here: it follows as a message, which they can edit and delete like any other. Only a live prompt
        stores the words themselves, because they go to a tool and not to the model.
        """
        prompt = prompts.get(conn, prompt_id)
        if not prompt:
            return DecisionRefusal("There is no prompt with that id. `!status` lists this thread's open ones.")
        writer = SessionWriter(conn, self.dispatcher, sessions.lock(conn, prompt.session_id), now)
        # Read again under the lock, so that no vote is lost.
        prompt = prompts.get(conn, prompt_id) or prompt
        if refusal := self._check_person(prompt, person, choice):
            user_prompts.audit_prompt(writer, prompt, ATTEMPT_REFUSED, person, choice)
            return refusal
        prompt = self._close_if_outdated(writer, prompt)
        if refusal := self._check_choice(prompt, person, choice):
            return refusal

        if choice is DecisionChoice.DENY:
            _deny(writer, prompt, person, text)
        elif choice is DecisionChoice.ANSWER:
            _answer(writer, prompt, person, text)
        else:
            self._approve(writer, prompt, person, choice)

        if prompt.live:
            self.dispatcher.signal(conn, WakeupTopic.SESSION, prompt.session_id)
        else:
            self.dispatcher.wake(conn, writer.session)
        return None

    def _check_person(self, prompt: UserPrompt, person: Person, choice: DecisionChoice) -> DecisionRefusal | None:
        """Refuse a person who has no say in the prompt."""
        if person.id == API_CALLER.id:
            return DecisionRefusal("The operator's token decides no prompt. That takes a person.", private=True)
        if choice is DecisionChoice.ANSWER:
            if votes.may_answer(self.directory, prompt, person):
                return None
            return DecisionRefusal(f"That question is for {escape_markdown(prompt.authors[0].name)}.", private=True)
        may_decide = votes.may_deny if choice is DecisionChoice.DENY else votes.may_approve
        if may_decide(self.directory, prompt, person):
            return None
        text = (
            f"You can't decide this prompt, so it stays as it is. That is for {prompt_texts.describe_deciders(prompt)}."
        )
        if not self.directory.groups.is_complete:
            text += " I can't read the user groups at the moment."
        return DecisionRefusal(escape_markdown(text), private=True)

    def _close_if_outdated(self, writer: SessionWriter, prompt: UserPrompt) -> UserPrompt:
        """Close a prompt whose time is up, or whose requester has sent a message that the turn has not read yet."""
        prompt = user_prompts.expire_if_due(writer, prompt)
        if prompt.live and prompt.kind is PromptKind.QUESTION:
            return prompt
        requester = prompt.authors[0]
        if votes.has_steered(self.directory, requester, inputs.unread(writer.conn, prompt.session_id)):
            return user_prompts.withdraw_prompt(writer, prompt, model_texts.new_message_from(requester))
        return prompt

    def _check_choice(self, prompt: UserPrompt, person: Person, choice: DecisionChoice) -> DecisionRefusal | None:
        """Refuse a choice that the prompt does not accept in its current state."""
        if prompt.state is not PromptState.OPEN:
            return DecisionRefusal(f"That prompt is already closed. {escape_markdown(prompt.outcome)}")
        if choice is DecisionChoice.DENY:
            return None
        if (choice is DecisionChoice.ANSWER) != (prompt.kind is PromptKind.QUESTION):
            return DecisionRefusal("That is a question, so just reply to it.")
        if choice is DecisionChoice.ANSWER:
            return None
        if choice is DecisionChoice.SESSION and not prompt.scope:
            return DecisionRefusal(f"This can only be approved once: `!approve {prompt.id}`.")
        if self.directory.person_key(person) in map(self.directory.person_key, prompt.votes):
            return DecisionRefusal("Your approval is already counted. The prompt waits for someone else's.")
        return None

    def _approve(self, writer: SessionWriter, prompt: UserPrompt, person: Person, choice: DecisionChoice) -> None:
        """Count the person's vote, and close the prompt if it now has enough votes."""
        prompt = replace(prompt, votes=(*prompt.votes, person))
        approved = f"Approved by {' and '.join(voter.name for voter in prompt.votes)}"
        missing = votes.missing_votes(self.directory, prompt)
        if missing:
            user_prompts.update_prompt(
                writer, prompt, f"{approved}; {missing} more needed. {prompt_texts.footer_text(prompt, writer.now)}"
            )
            user_prompts.audit_prompt(writer, prompt, "approved in part", person, f"{missing} more needed")
        elif choice is DecisionChoice.SESSION:
            requester = self.directory.person_key(prompt.authors[0])
            prompts.grant(writer.conn, writer.session.family, prompt, requester, writer.now + GRANT_SECONDS)
            user_prompts.close_prompt(writer, prompt, PromptState.APPROVED, f"{approved} for this session.", person)
        else:
            user_prompts.close_prompt(writer, prompt, PromptState.APPROVED, f"{approved}.", person)


def _deny(writer: SessionWriter, prompt: UserPrompt, person: Person, text: str) -> None:
    reason = one_line(text, 500).strip()
    outcome = f"Denied by {person.name}: {reason}" if reason else f"Denied by {person.name}."
    # The reason is also stored by itself, so that its words can be found and removed if their message is deleted.
    user_prompts.close_prompt(writer, replace(prompt, answer=reason), PromptState.DENIED, outcome, person)


def _answer(writer: SessionWriter, prompt: UserPrompt, person: Person, text: str) -> None:
    option = find_option(prompt, text)
    outcome = f"{person.name} answered: {option}" if option else f"{person.name} answered."
    if prompt.live:
        answer = option or text
    elif option:
        answer = outcome
    else:
        answer = f"{person.name} answers in the next message."
    user_prompts.close_prompt(writer, replace(prompt, answer=answer), PromptState.ANSWERED, outcome, person)


def find_option(prompt: UserPrompt, text: str) -> str | None:
    """Return the option of a question that a reply names, in full or by its number."""
    by_number = {str(number): option for number, option in enumerate(prompt.options, 1)}
    by_text = {option.casefold(): option for option in prompt.options}
    return (by_number | by_text).get(text.strip().casefold()) or by_number.get(text.strip(" .)"))
