"""Judges a turn's open calls: each is refused, put to a person, or may run."""

from collections.abc import Mapping
from dataclasses import dataclass

from agent import wording
from agent.journal import Journal
from agent.permissions import asking, votes
from agent.permissions.rules import Allow, Ask, Deny, Policy
from agent.tools.contract import Tool
from agent.tools.running import Result
from storage import calls, prompts
from storage.records import Call, CallState, Prompt, PromptState


@dataclass(frozen=True)
class Gate:
    policy: Policy

    def runnable(self, journal: Journal, tools: Mapping[str, Tool]) -> list[tuple[Call, Tool]]:
        """What may run now: neighbouring reads together, or one write, in the model's order.

        Every open call is judged anew each time, so nothing starts on an old verdict.
        """
        allowed = {call.id for call in journal.open_calls if self._allows(journal, call, tools.get(call.tool))}
        batch: list[tuple[Call, Tool]] = []
        for position, call in enumerate(journal.open_calls):
            tool = tools.get(call.tool)
            writes = not (tool and tool.read_only)
            if tool and call.id in allowed and (position == 0 or not writes):
                batch.append((call, tool))
            if writes:
                break
        return batch

    def steered_by_requester(self, journal: Journal) -> bool:
        return votes.steered_by(self.policy.directory, journal.turn.requester, journal.steers)

    def _allows(self, journal: Journal, call: Call, tool: Tool | None) -> bool:
        asked = [asking.expire_if_due(journal.outlet, p) for p in prompts.of_call(journal.conn, call.id)]
        waiting = next((p for p in asked if p.state is PromptState.OPEN), None)
        if refused := next((p for p in asked if p.state in (PromptState.DENIED, PromptState.EXPIRED)), None):
            journal.settle(call, Result(CallState.DENIED, f"Not run. {refused.outcome}"))
        elif waiting and self.steered_by_requester(journal):
            journal.skip(call, wording.new_message_from(journal.turn.requester))
        elif tool:
            return self._follow_verdict(journal, call, tool, asked, waiting)
        elif not waiting:
            journal.settle(call, Result(CallState.FAILED, "Not run: the tool is not available at the moment."))
        return False

    def _follow_verdict(
        self, journal: Journal, call: Call, tool: Tool, asked: list[Prompt], waiting: Prompt | None
    ) -> bool:
        grants = prompts.granted(journal.conn, journal.session.id, call.tool)
        in_doubt = not tool.read_only and calls.in_doubt(journal.conn, call.fingerprint, journal.session.id)
        approved = {terms for p in asked if p.state is PromptState.APPROVED for terms in p.terms}
        match self.policy.verdict(tool, journal.turn.authors, grants, in_doubt=in_doubt):
            case Deny(person):
                cause = f"the rules do not allow {person.name} this tool"
                journal.settle(call, Result(CallState.DENIED, f"Not run: {cause}."), cause)
                return False
            case Allow():
                if waiting:
                    asking.withdraw(journal.outlet, waiting, "the call is allowed now")
                return True
            case Ask(terms) if approved.issuperset(terms) and not waiting:
                return True
            case Ask() if self.steered_by_requester(journal):
                journal.skip(call, wording.new_message_from(journal.turn.requester))
            case Ask() as ask if not waiting:
                journal.end_reply_early(wording.NEEDS_APPROVAL)
                asking.ask(journal.outlet, journal.turn, call, ask)
        return False
