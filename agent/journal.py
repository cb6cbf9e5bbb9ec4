"""A session as one transaction sees it, with every change that a turn can make to it."""

from collections.abc import Sequence
from dataclasses import replace

from agent import wording
from agent.context.history import MAX_MESSAGES
from agent.models.contract import Entry
from agent.outlet import Outlet
from agent.permissions import asking
from agent.tools.arguments import CheckedCall
from agent.tools.loops import continues_loop
from agent.tools.running import Result
from storage import calls, inputs, messages, outbox, prompts, sessions, turns
from storage.columns import new_id
from storage.records import (
    Call,
    CallState,
    Content,
    Input,
    Mode,
    Person,
    PostKind,
    Prompt,
    Role,
    Turn,
    TurnState,
)


class Journal:
    """Lives for one transaction, which must hold the session's lock. `flush` comes last."""

    def __init__(self, outlet: Outlet, model: str) -> None:
        self.outlet = outlet
        self.conn = outlet.conn
        self.session = outlet.session
        self.model = model
        self._turn = self._stored = turns.active(self.conn, self.session.id)
        self._calls = {c.id: c for c in calls.of_turn(self.conn, self._turn.id)} if self._turn else {}
        self._inputs = inputs.unread(self.conn, self.session.id)
        self._leaf = self.session.leaf_id

    @property
    def active(self) -> bool:
        return self._turn is not None and self._turn.ended_at is None

    @property
    def turn(self) -> Turn:
        assert self._turn is not None
        return self._turn

    @turn.setter
    def turn(self, turn: Turn) -> None:
        self._turn = turn

    @property
    def open_calls(self) -> list[Call]:
        return [call for call in self._calls.values() if call.open]

    @property
    def open_prompts(self) -> list[Prompt]:
        return prompts.open_in(self.conn, self.session.id)

    @property
    def steers(self) -> list[Input]:
        return [each for each in self._inputs if each.steers]

    @property
    def looping(self) -> bool:
        """Whether the model's last call ran into the loop guard, and not for the first time."""
        looped = [call for call in self._calls.values() if call.state is CallState.LOOPED]
        return len({call.message_id for call in looped}) > 1 and looped[-1].message_id == self._leaf

    def flush(self) -> None:
        if self._turn and self._turn != self._stored:
            turns.save(self.conn, self._turn)
            self._stored = self._turn
        if self._leaf and self._leaf != self.session.leaf_id:
            sessions.set_leaf(self.conn, self.session.id, self._leaf)

    # The turn

    def begin(self) -> bool:
        """Begin a turn for the oldest unread request. False if there is none."""
        request = next((each for each in self._inputs if each.mode is not Mode.CONTEXT), None)
        if request is None:
            return False
        self.flush()
        self.turn = self._stored = Turn(new_id(), self.session.id, (request.author,), new_id(), self.outlet.now)
        self._calls = {}
        turns.add(self.conn, self.turn)
        for each in self._inputs[: self._inputs.index(request) + 1]:
            self._read(each, Role.REQUEST if each is request else Role.CONTEXT)
        return True

    def end(self, state: TurnState, cause: str = "", *, text: str = "", note: str = "") -> None:
        for call in self.open_calls:
            self.skip(call, cause)
        self.turn = replace(self.turn, state=state, ended_at=self.outlet.now)
        self._close_reply(wording.paragraphs(self.turn.reply_text, text) or note or wording.NO_ANSWER, note)

    def rest(self) -> None:
        """Let go of the session, until someone wakes it or its first prompt times out."""
        if self.active:
            self.end_reply_early(wording.NEEDS_APPROVAL)
            self.turn = replace(self.turn, state=TurnState.PARKED, recoveries=0)
            self.outlet.dispatcher.wake(self.conn, self.session, at=min(p.deadline for p in self.open_prompts))
        else:
            sessions.set_wake(self.conn, self.session.id, None)

    # Messages

    def read_inputs(self) -> None:
        """Move all that is not queued into the history. Whoever steered joins the turn's authors."""
        if self.steers and self.turn.reply_text:
            self.end_reply_early()
        for each in list(self._inputs):
            if each.mode is Mode.CONTEXT:
                self._read(each, Role.CONTEXT)
            elif each.mode is not Mode.QUEUE:
                self._read(each, Role.STEER)
                authors = {author.id: author for author in (*self.turn.authors, each.author)}
                self.turn = replace(self.turn, authors=tuple(authors.values()), rounds=0)

    def take_urgent_steers(self) -> list[Input]:
        """The steers sent with `!now`. Each interrupts once, and is a plain steer from then on."""
        urgent = [each for each in self._inputs if each.mode is Mode.NOW]
        for each in urgent:
            inputs.set_mode(self.conn, each.id, Mode.PLAIN)
            self._inputs[self._inputs.index(each)] = replace(each, mode=Mode.PLAIN)
        return urgent

    def add_answer(self, text: str, asked: Sequence[CheckedCall] = ()) -> None:
        text = text.strip("\n") if text.strip() else ""
        said = wording.paragraphs(self.turn.reply_text, text)
        self.turn = replace(self.turn, reply_text=said, rounds=self.turn.rounds + 1, recoveries=0)
        if text or asked:
            message_id = self._append(Role.ASSISTANT, None, text, self.outlet.now)
            for each in asked:
                self._add_call(message_id, each)

    def history(self) -> list[Entry]:
        path = messages.path(self.conn, self._leaf, MAX_MESSAGES)
        made: dict[int, list[Call]] = {}
        for call in calls.of_messages(self.conn, [m.id for m in path if m.role is Role.ASSISTANT]):
            made.setdefault(call.message_id, []).append(call)
        return [Entry(message, made.get(message.id, ())) for message in path]

    def _read(self, each: Input, role: Role) -> None:
        self._append(role, each.author, each.text, each.created_at)
        inputs.remove(self.conn, each.id)
        self._inputs.remove(each)

    def _append(self, role: Role, author: Person | None, text: str, at: float) -> int:
        self._leaf = messages.add(self.conn, self.turn, self._leaf, role, author, text, at)
        return self._leaf

    # Calls

    def start(self, call: Call, *, read_only: bool) -> Call:
        return self._save(replace(call, state=CallState.STARTED, read_only=read_only))

    def reset(self, call: Call) -> None:
        self._save(replace(call, state=CallState.PENDING))

    def settle(self, call: Call, result: Result, withdrawn_because: str = "") -> None:
        self._save(replace(self._calls[call.id], state=result.state, result=result.text))
        self.turn = replace(self.turn, recoveries=0)
        if result.state is CallState.UNKNOWN:
            self.outlet.post(PostKind.NOTICE, Content(wording.unknown_notice(call)))
        if withdrawn_because:
            for prompt in self.open_prompts:
                if prompt.call_id == call.id:
                    asking.withdraw(self.outlet, prompt, withdrawn_because)

    def skip(self, call: Call, cause: str) -> None:
        self.settle(call, Result(CallState.SKIPPED, f"Not run: {cause}."), cause)

    def _add_call(self, message_id: int, asked: CheckedCall) -> None:
        state, result = CallState.PENDING, ""
        if continues_loop(
            [c.fingerprint for c in self._calls.values() if c.state is not CallState.LOOPED],
            asked.fingerprint,
        ):
            state, result = CallState.LOOPED, wording.LOOPING
        elif asked.problem:
            state, result = CallState.FAILED, f"Error: not run. {asked.problem}"
        call = Call(
            id=0,
            turn_id=self.turn.id,
            message_id=message_id,
            wire_id=asked.wire_id,
            tool=asked.tool,
            arguments=asked.arguments,
            fingerprint=asked.fingerprint,
            read_only=False,
            reply=self.turn.reply,
            state=state,
            result=result,
        )
        call = calls.add(self.conn, call)
        self._calls[call.id] = call

    def _save(self, call: Call) -> Call:
        calls.save(self.conn, call, self.outlet.now)
        self._calls[call.id] = call
        return call

    # The reply

    @property
    def reply_calls(self) -> list[Call]:
        return [call for call in self._calls.values() if call.reply == self.turn.reply]

    def end_reply_early(self, otherwise: str = "", *, note: str = "") -> None:
        """Finish the reply so far, so that the rest comes below a prompt or a steer and not above it."""
        if self.turn.reply_text or outbox.get(self.conn, self.turn.reply):
            following = new_id()
            for call in self.open_calls:
                self._save(replace(call, reply=following))
            self._close_reply(self.turn.reply_text or otherwise or note, note)
            self.turn = replace(self.turn, reply=following, reply_text="")

    def _close_reply(self, text: str, note: str) -> None:
        footer = wording.reply_footer(self.reply_calls, self.model, "" if note == text else note)
        self.outlet.reply(self.turn.reply, Content(wording.escape(note) if note == text else text, footer))
