"""A turn's tool calls as one transaction sees them, and the guard against a model that repeats its calls."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from agent.dispatch.telemetry import CallSettled
from agent.permissions.approvals import user_prompts
from agent.sessions.writer import SessionWriter
from agent.tools.arguments import CheckedCall
from agent.tools.execution import ToolResult
from agent.util import model_texts, reply_texts
from agent.util.formatting import escape_markdown
from storage.deletion.quotes import contains_any, without_lines
from storage.queries import calls, copies, prompts
from storage.records import CallState, Origin, PostContent, PostKind, ToolCall, Turn, UserPrompt, combine_origins

LOOP_REPEATS = 3
MAX_LOOP_LENGTH = 4


class ToolCalls:
    """The tool calls of one turn, for the length of one transaction.

    Each change is stored at once, together with its audit event and its notices. What a call's result does to the turn
    itself is recorded by `TurnTransaction`.
    """

    def __init__(self, writer: SessionWriter, stored: Iterable[ToolCall] = ()) -> None:
        self._writer = writer
        self._conn = writer.conn
        self._calls = {call.id: call for call in stored}

    def __iter__(self) -> Iterator[ToolCall]:
        return iter(self._calls.values())

    def __getitem__(self, call_id: int) -> ToolCall:
        return self._calls[call_id]

    @property
    def open(self) -> list[ToolCall]:
        """The calls that have no final result yet, in the model's order."""
        return [call for call in self if call.open]

    @property
    def live_prompts(self) -> list[UserPrompt]:
        """The prompts that open calls have created while running, whether those prompts are closed or not."""
        begun = (call for call in self.open if call.state is not CallState.PENDING)
        return [prompt for call in begun for prompt in prompts.of_call(self._conn, call.id) if prompt.live]

    def shown_in(self, reply: str) -> list[ToolCall]:
        """Return the calls that the reply with this marker lists."""
        return [call for call in self if call.reply == reply]

    def looped_again_in(self, message_id: int | None) -> bool:
        """Whether this answer of the model hit the loop guard, and an earlier answer did too."""
        looped = [call for call in self if call.state is CallState.LOOPED]
        return len({call.message_id for call in looped}) > 1 and looped[-1].message_id == message_id

    def add_all(self, turn: Turn, message_id: int, new_calls: Sequence[CheckedCall], origin: Origin) -> None:
        """Store the calls of one answer of the model. A call that is invalid or looping gets its result at once."""
        for position, new_call in enumerate(new_calls):
            state, result = self._initial_state(new_call, new_calls[:position])
            self.add(turn, message_id, new_call, state, result, origin)

    def add(
        self, turn: Turn, message_id: int, new_call: CheckedCall, state: CallState, result: str, origin: Origin
    ) -> ToolCall:
        call = ToolCall(
            id=0,
            turn_id=turn.id,
            message_id=message_id,
            wire_id=new_call.wire_id,
            tool=new_call.tool,
            arguments=new_call.arguments,
            fingerprint=new_call.fingerprint,
            read_only=False,
            reply=turn.reply,
            state=state,
            result=result,
            origin=origin,
        )
        call = calls.add(self._conn, call)
        self._calls[call.id] = call
        if not call.open:
            self._audit(turn, call)
        return call

    def mark_started(self, turn: Turn, call: ToolCall, *, read_only: bool) -> ToolCall:
        started = self._save(replace(call, state=CallState.STARTED, read_only=read_only))
        self._audit(turn, started)
        return started

    def mark_waiting(self, call: ToolCall) -> ToolCall:
        return self._save(replace(self[call.id], state=CallState.WAITING))

    def mark_pending(self, call: ToolCall) -> None:
        self._save(replace(call, state=CallState.PENDING))

    def settle(self, turn: Turn, call_id: int, result: ToolResult, withdrawn_because: str, rule: str) -> None:
        """Store a call's final result, post what the thread must see of it, and withdraw its prompts if asked to."""
        call = self[call_id]
        result = self._without_outdated_quotes(result)
        origin = combine_origins(call.origin, result.origin)
        facts = result.facts.limited_to(result.text)
        settled = self._save(
            replace(call, state=result.state, result=result.text, facts=facts, rule=rule or call.rule, origin=origin)
        )
        self._audit(turn, settled)
        copies.add(self._conn, turn.session_id, call.id, result.copies, self._writer.now)
        if result.full_text:
            calls.save_whole_result(self._conn, call.id, result.full_text)
        if result.file:
            self._writer.post(PostKind.NOTICE, PostContent(escape_markdown(result.file.name), file=result.file))
        if result.state is CallState.UNKNOWN:
            self._writer.post(PostKind.NOTICE, PostContent(reply_texts.unknown_outcome_notice(call)))
        if withdrawn_because:
            for prompt in prompts.open_in(self._conn, turn.session_id):
                if prompt.call_id == call.id:
                    user_prompts.withdraw_prompt(self._writer, prompt, withdrawn_because)

    def move_open_to(self, reply: str) -> None:
        """List the open calls in the reply with this marker from now on."""
        for call in self.open:
            self._save(replace(call, reply=reply))

    def mark_redone(self) -> None:
        """Record that the approved repeats of undone writes have run, so that such calls no longer count as repeats.

        Call this only at the end of the turn, because the undone turn may have made the same write more than once.
        """
        for call in self:
            if (
                call.state is CallState.DONE
                and not call.read_only
                and user_prompts.was_approved_as_repeat(self._conn, call)
            ):
                calls.mark_redone(self._conn, self._writer.session.family, call.fingerprint)

    def _initial_state(self, new_call: CheckedCall, earlier_in_answer: Sequence[CheckedCall]) -> tuple[CallState, str]:
        if any(earlier.waits for earlier in earlier_in_answer):
            return CallState.SKIPPED, model_texts.TOO_EARLY
        fingerprints = [call.fingerprint for call in self if call.state is not CallState.LOOPED]
        if continues_loop(fingerprints, new_call.fingerprint):
            return CallState.LOOPED, model_texts.LOOPING
        if new_call.problem:
            return CallState.FAILED, f"Error: not run. {new_call.problem}"
        return CallState.PENDING, ""

    def _without_outdated_quotes(self, result: ToolResult) -> ToolResult:
        """Remove the lines that quote chat messages which were edited or deleted while the tool was running."""
        changed = copies.changed_since(self._conn, result.copies, result.timing.began) if result.timing else None
        if not changed:
            return result
        is_outdated = contains_any([copy.mark for copy in changed])
        text = without_lines(result.text, is_outdated)
        return replace(result, text=text, full_text=without_lines(result.full_text, is_outdated))

    def _audit(self, turn: Turn, call: ToolCall) -> None:
        steerers = ", ".join(author.id for author in turn.authors[1:])
        detail = f"steered by {steerers}" if steerers else ""
        self._writer.audit(f"call {call.state}", turn.requester, call.id, call.rule, detail)
        if call.state is not CallState.STARTED:
            self._writer.dispatcher.report(self._conn, CallSettled(call.tool, call.state))

    def _save(self, call: ToolCall) -> ToolCall:
        calls.save(self._conn, call, self._writer.now)
        self._calls[call.id] = call
        return call


def continues_loop(earlier: Sequence[str], fingerprint: str) -> bool:
    """Whether the latest calls repeated three times, as in AAA or ABABAB, and the new call is one of them again."""
    cycles = (list(earlier[-length:]) for length in range(1, MAX_LOOP_LENGTH + 1))
    return any(
        fingerprint in cycle and list(earlier[-len(cycle) * LOOP_REPEATS :]) == cycle * LOOP_REPEATS for cycle in cycles
    )
