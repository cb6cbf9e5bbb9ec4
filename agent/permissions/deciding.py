"""Takes a person's decision on a prompt."""

from dataclasses import dataclass, replace
from enum import StrEnum, auto

from sqlalchemy import Connection

from agent import wording
from agent.dispatch.contract import Dispatcher
from agent.outlet import Outlet
from agent.permissions import asking, votes
from agent.permissions.directory import Directory
from storage import inputs, prompts, sessions
from storage.records import Person, Prompt, PromptState


class Choice(StrEnum):
    APPROVE = auto()
    SESSION = auto()
    DENY = auto()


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
        self, conn: Connection, prompt_id: str, person: Person, choice: Choice, reason: str, now: float
    ) -> Refusal | None:
        if not (prompt := prompts.get(conn, prompt_id)):
            return Refusal("There is no prompt with that id. `!status` lists this thread's open ones.")
        outlet = Outlet(conn, self.dispatcher, sessions.lock(conn, prompt.session_id), now)
        # Read again under the lock, so that no vote is lost.
        prompt = prompts.get(conn, prompt_id) or prompt
        may = votes.may_deny if choice is Choice.DENY else votes.may_approve
        if not may(self.directory, prompt, person):
            deciders = wording.escape(wording.deciders(prompt.authors[0], prompt.terms))
            return Refusal(f"You can't decide this prompt, so it stays as it is. That is for {deciders}.", private=True)
        prompt = asking.expire_if_due(outlet, prompt)
        if votes.steered_by(self.directory, prompt.authors[0], inputs.unread(conn, prompt.session_id)):
            prompt = asking.withdraw(outlet, prompt, wording.new_message_from(prompt.authors[0]))
        if prompt.state is not PromptState.OPEN:
            return Refusal(f"That prompt is already closed. {wording.escape(prompt.outcome)}")

        if choice is Choice.DENY:
            because = f": {wording.one_line(reason, 500)}" if reason else "."
            asking.close(outlet, prompt, PromptState.DENIED, f"Denied by {person.name}{because}")
        elif choice is Choice.SESSION and not prompt.grantable:
            return Refusal(f"This call can only be approved once: `!approve {prompt.id}`.")
        elif self.directory.key(person) in map(self.directory.key, prompt.votes):
            return Refusal("Your approval is already counted. The prompt waits for someone else's.")
        else:
            self._approve(outlet, replace(prompt, votes=(*prompt.votes, person)), choice)
        self.dispatcher.wake(conn, outlet.session)
        return None

    def _approve(self, outlet: Outlet, prompt: Prompt, choice: Choice) -> None:
        approved = f"Approved by {' and '.join(voter.name for voter in prompt.votes)}"
        if missing := votes.missing(self.directory, prompt):
            rest = wording.prompt_footer(prompt.id, prompt.authors[0], prompt.terms, prompt.deadline - outlet.now)
            asking.save(outlet, prompt, f"{approved}; {missing} more needed. {rest}")
        elif choice is Choice.SESSION:
            for terms in prompt.terms:
                requester = self.directory.key(prompt.authors[0])
                prompts.grant(outlet.conn, prompt.session_id, prompt.tool, requester, terms.rule)
            asking.close(outlet, prompt, PromptState.APPROVED, f"{approved} for this session.")
        else:
            asking.close(outlet, prompt, PromptState.APPROVED, f"{approved}.")
