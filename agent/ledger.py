"""A turn's calls as one transaction sees them, with their prompts, notices and the audit trail kept in step."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from agent import wording
from agent.outlet import Outlet
from agent.permissions import asking
from agent.tools.arguments import CheckedCall
from agent.tools.loops import continues_loop
from agent.tools.running import Result
from storage import calls, copies, prompts
from storage.deletion.quotes import marked, without_lines
from storage.records import Call, CallState, Content, Origin, PostKind, Prompt, Turn, combined


class Ledger:
    """What a call does to its turn is the journal's to record."""

    def __init__(self, outlet: Outlet, stored: Iterable[Call] = ()) -> None:
        self._outlet = outlet
        self._conn = outlet.conn
        self._calls = {call.id: call for call in stored}

    def __iter__(self) -> Iterator[Call]:
        return iter(self._calls.values())

    def __getitem__(self, call_id: int) -> Call:
        return self._calls[call_id]

    @property
    def open(self) -> list[Call]:
        return [call for call in self if call.open]

    @property
    def live_prompts(self) -> list[Prompt]:
        """Those that open calls have put, be they closed or not."""
        begun = (call for call in self.open if call.state is not CallState.PENDING)
        return [prompt for call in begun for prompt in prompts.of_call(self._conn, call.id) if prompt.live]

    def shown_in(self, reply: str) -> list[Call]:
        return [call for call in self if call.reply == reply]

    def looped_again_in(self, message_id: int | None) -> bool:
        """Whether that answer ran into the loop guard, and not as the first."""
        looped = [call for call in self if call.state is CallState.LOOPED]
        return len({call.message_id for call in looped}) > 1 and looped[-1].message_id == message_id

    def add_all(self, turn: Turn, message_id: int, asked: Sequence[CheckedCall], origin: Origin) -> None:
        """The calls of one answer of the model's."""
        for position, each in enumerate(asked):
            self.add(turn, message_id, each, *self._first_state(each, asked[:position]), origin)

    def add(
        self, turn: Turn, message_id: int, asked: CheckedCall, state: CallState, result: str, origin: Origin
    ) -> Call:
        call = Call(
            id=0,
            turn_id=turn.id,
            message_id=message_id,
            wire_id=asked.wire_id,
            tool=asked.tool,
            arguments=asked.arguments,
            fingerprint=asked.fingerprint,
            read_only=False,
            reply=turn.reply,
            state=state,
            result=result,
            origin=origin,
        )
        call = calls.add(self._conn, call)
        self._calls[call.id] = call if call.open else self._audit(turn, call)
        return call

    def start(self, turn: Turn, call: Call, *, read_only: bool) -> Call:
        return self._audit(turn, self._save(replace(call, state=CallState.STARTED, read_only=read_only)))

    def hold(self, call: Call) -> Call:
        return self._save(replace(self[call.id], state=CallState.WAITING))

    def reset(self, call: Call) -> None:
        self._save(replace(call, state=CallState.PENDING))

    def settle(self, turn: Turn, call_id: int, result: Result, withdrawn_because: str, rule: str) -> None:
        call, outlet = self[call_id], self._outlet
        if result.ran and (changed := copies.changed_since(self._conn, result.copies, result.ran[0])):
            goes = marked([each.mark for each in changed])
            result = replace(result, text=without_lines(result.text, goes), whole=without_lines(result.whole, goes))
        settled = replace(call, state=result.state, result=result.text, rule=rule or call.rule)
        self._audit(turn, self._save(replace(settled, origin=combined(call.origin, result.origin))))
        copies.add(self._conn, turn.session_id, call.id, result.copies, outlet.now)
        if result.whole:
            calls.keep_whole(self._conn, call.id, result.whole)
        if result.file:
            outlet.post(PostKind.NOTICE, Content(wording.escape(result.file.name), file=result.file))
        if result.state is CallState.UNKNOWN:
            outlet.post(PostKind.NOTICE, Content(wording.unknown_notice(call)))
        if withdrawn_because:
            for prompt in prompts.open_in(self._conn, turn.session_id):
                if prompt.call_id == call.id:
                    asking.withdraw(outlet, prompt, withdrawn_because)

    def move_open_to(self, reply: str) -> None:
        for call in self.open:
            self._save(replace(call, reply=reply))

    def mark_redone(self) -> None:
        """Only at the turn's end, because the turn that was taken back may have made the same write more than once."""
        for call in self:
            if call.state is CallState.DONE and not call.read_only and asking.was_repeated(self._conn, call):
                calls.mark_redone(self._conn, self._outlet.session.family, call.fingerprint)

    def _first_state(self, asked: CheckedCall, before: Sequence[CheckedCall]) -> tuple[CallState, str]:
        if any(each.waits for each in before):
            return CallState.SKIPPED, wording.TOO_EARLY
        if continues_loop([call.fingerprint for call in self if call.state is not CallState.LOOPED], asked.fingerprint):
            return CallState.LOOPED, wording.LOOPING
        return (CallState.FAILED, f"Error: not run. {asked.problem}") if asked.problem else (CallState.PENDING, "")

    def _audit(self, turn: Turn, call: Call) -> Call:
        steerers = ", ".join(author.id for author in turn.authors[1:])
        detail = f"steered by {steerers}" if steerers else ""
        self._outlet.audit(f"call {call.state}", turn.requester, call.id, call.rule, detail)
        return call

    def _save(self, call: Call) -> Call:
        calls.save(self._conn, call, self._outlet.now)
        self._calls[call.id] = call
        return call
