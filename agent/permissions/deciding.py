"""Takes a person's decision on a prompt, or their answer to it."""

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
    APPROVE = auto()
    SESSION = auto()
    DENY = auto()
    ANSWER = auto()


@dataclass(frozen=True)
class Refusal:
    """Why a decision changed nothing. It is `private` if the person had no say."""

    text: str
    private: bool = False


@dataclass(frozen=True)
class Decisions:
    directory: Directory
    dispatcher: Dispatcher

    def decide(
        self, conn: Connection, prompt_id: str, person: Person, choice: Choice, text: str, now: float
    ) -> Refusal | None:
        """`text` is the reason for a denial, or the choice that answers a question. An answer in the person's
        own words is no text here: it follows as a message, which they can edit and delete like any other.
        Only a live prompt takes the words themselves, for they go to a tool and not to the model.
        """
        if not (prompt := prompts.get(conn, prompt_id)):
            return Refusal("There is no prompt with that id. `!status` lists this thread's open ones.")
        outlet = Outlet(conn, self.dispatcher, sessions.lock(conn, prompt.session_id), now)
        # Read again under the lock, so that no vote is lost.
        prompt = prompts.get(conn, prompt_id) or prompt
        if refusal := self._no_say(prompt, person, choice):
            asking.audit(outlet, prompt, "attempt refused", person, choice)
            return refusal
        prompt = asking.expire_if_due(outlet, prompt)
        unread = () if prompt.live and prompt.kind is PromptKind.QUESTION else inputs.unread(conn, prompt.session_id)
        if votes.steered_by(self.directory, prompt.authors[0], unread):
            prompt = asking.withdraw(outlet, prompt, wording.new_message_from(prompt.authors[0]))
        if prompt.state is not PromptState.OPEN:
            return Refusal(f"That prompt is already closed. {wording.escape(prompt.outcome)}")

        if choice is Choice.DENY:
            # The reason is also kept by itself, so that its words can be found if their message is deleted.
            denied = replace(prompt, answer=wording.one_line(text, 500).strip())
            because = f": {denied.answer}" if denied.answer else "."
            asking.close(outlet, denied, PromptState.DENIED, f"Denied by {person.name}{because}", person)
        elif (choice is Choice.ANSWER) != (prompt.kind is PromptKind.QUESTION):
            return Refusal("That is a question, so just reply to it.")
        elif choice is Choice.ANSWER:
            option = chosen(prompt, text)
            outcome = f"{person.name} answered: {option}" if option else f"{person.name} answered."
            told = outcome if option else f"{person.name} answers in the next message."
            answered = replace(prompt, answer=(option or text) if prompt.live else told)
            asking.close(outlet, answered, PromptState.ANSWERED, outcome, person)
        elif choice is Choice.SESSION and not prompt.scope:
            return Refusal(f"This can only be approved once: `!approve {prompt.id}`.")
        elif self.directory.key(person) in map(self.directory.key, prompt.votes):
            return Refusal("Your approval is already counted. The prompt waits for someone else's.")
        else:
            self._approve(outlet, replace(prompt, votes=(*prompt.votes, person)), choice)
        if prompt.live:
            self.dispatcher.signal(conn, Topic.SESSION, prompt.session_id)
        else:
            self.dispatcher.wake(conn, outlet.session)
        return None

    def _no_say(self, prompt: Prompt, person: Person, choice: Choice) -> Refusal | None:
        if person.id == API.id:
            return Refusal("The operator's token decides no prompt. That takes a person.", private=True)
        if choice is Choice.ANSWER:
            if votes.may_answer(self.directory, prompt, person):
                return None
            return Refusal(f"That question is for {wording.escape(prompt.authors[0].name)}.", private=True)
        if (votes.may_deny if choice is Choice.DENY else votes.may_approve)(self.directory, prompt, person):
            return None
        text = f"You can't decide this prompt, so it stays as it is. That is for {phrasing.deciders(prompt)}."
        unsure = "" if self.directory.groups.complete else " I can't read the user groups at the moment."
        return Refusal(wording.escape(text + unsure), private=True)

    def _approve(self, outlet: Outlet, prompt: Prompt, choice: Choice) -> None:
        approved, voter = f"Approved by {' and '.join(voter.name for voter in prompt.votes)}", prompt.votes[-1]
        if missing := votes.missing(self.directory, prompt):
            asking.save(outlet, prompt, f"{approved}; {missing} more needed. {phrasing.footer(prompt, outlet.now)}")
            asking.audit(outlet, prompt, "approved in part", voter, f"{missing} more needed")
        elif choice is Choice.SESSION:
            requester = self.directory.key(prompt.authors[0])
            prompts.grant(outlet.conn, outlet.session.family, prompt, requester, outlet.now + GRANT_SECONDS)
            asking.close(outlet, prompt, PromptState.APPROVED, f"{approved} for this session.", voter)
        else:
            asking.close(outlet, prompt, PromptState.APPROVED, f"{approved}.", voter)


def chosen(prompt: Prompt, text: str) -> str | None:
    """The option that a reply names, in full or by its number."""
    numbered = {str(number): option for number, option in enumerate(prompt.options, 1)}
    spelled = {option.casefold(): option for option in prompt.options}
    return (numbered | spelled).get(text.strip().casefold()) or numbered.get(text.strip(" .)"))
