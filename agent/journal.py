"""A session as one transaction sees it, with every change that a turn can make to it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from agent import audiences, caveats, closing, silence, wording
from agent.dispatch.contract import Topic
from agent.ledger import Ledger
from agent.models.contract import Answer
from agent.outlet import Outlet
from agent.permissions import asking
from agent.profile import Agent, Roster
from agent.tools.arguments import CheckedCall
from agent.tools.contract import Desk, InCommit, Later
from agent.tools.running import Result, apply_call
from storage import calls, inputs, messages, outbox, prompts, sessions, turns
from storage.columns import new_id
from storage.records import (
    Call,
    CallState,
    Content,
    Input,
    Message,
    Mode,
    Origin,
    PostKind,
    Prompt,
    PromptKind,
    Replay,
    Role,
    Session,
    Turn,
    TurnState,
)

PAUSED_SECONDS = 60.0
"""How often a paused session looks by itself, in case the end of the pause raced with its beginning."""
MAX_WAKES = 3
"""How many turns in a row subagents' reports may begin. More would let a session keep itself busy for ever."""

Listener = Callable[[Outlet, Turn], None]
"""Is told of a turn's end, in the transaction that ends it."""


class Journal:
    """Lives for one transaction, which must hold the session's lock. `flush` comes last."""

    def __init__(self, outlet: Outlet, roster: Roster, on_end: Sequence[Listener], *, mentions: bool) -> None:
        """`mentions` is whether the session's platform has them."""
        self.outlet = outlet
        self.conn = outlet.conn
        self.session = outlet.session
        self.answered_by = ""
        """The model's label, where it may not be the agent's first."""
        self.retry_at: float | None = None
        """Set if the turn waits for a model, and tries again at this time."""
        self._roster = roster
        self._agent: Agent | None = None
        self.planning = self.session.planning
        self._wakes = self.session.wakes
        self._on_end = on_end
        self._mentions = mentions
        self._turn = self._stored = turns.active(self.conn, self.session.id)
        self.calls = Ledger(outlet, calls.of_turn(self.conn, self._turn.id) if self._turn else ())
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
    def agent(self) -> Agent:
        if not self._agent:
            self._agent = self._roster.of(self.session, self._turn)
        return self._agent

    @property
    def model(self) -> str:
        return self.answered_by or self.agent.model.label

    @property
    def current(self) -> Session:
        """The session with what this transaction has changed."""
        return replace(self.session, leaf_id=self._leaf, planning=self.planning)

    @property
    def instructions(self) -> str:
        return self._roster.written(self.agent, self.session, self.turn.authors, self.turn.started_at)

    @property
    def open_prompts(self) -> list[Prompt]:
        return prompts.open_in(self.conn, self.session.id)

    @property
    def steers(self) -> list[Input]:
        return [each for each in self._inputs if each.steers]

    @property
    def joining(self) -> list[Input]:
        """What the turn reads before its next model call."""
        return [
            each
            for each in self._inputs
            if each.steers or each.mode is Mode.REPORT or (each.mode, each.author) == (Mode.EVENT, self.turn.requester)
        ]

    def must_go_on(self, *, answered_before: bool) -> bool:
        """Whether an answer is not the end, because of what has come in meanwhile.

        Deliveries could come for ever, so they get one further answer. A person waits behind a quiet turn's.
        """
        owed = self.turn.quiet and not self.session.parent_id
        return any(not answered_before if e.mode is Mode.EVENT else not (owed and e.steers) for e in self.joining)

    @property
    def project_refusal(self) -> str | None:
        return self._roster.projects.refusal(self.conn, self.session.project, self.turn.authors)

    @property
    def has_internal_project(self) -> bool:
        """Whether the session works in a project that the config does not give to this very place."""
        return bool(self.session.project) and not self._roster.projects.is_opened_to(self.session)

    @property
    def desk(self) -> Desk:
        agent = self.agent
        outlet = replace(
            self.outlet,
            session=replace(self.current, agent=self.turn.agent or self.session.agent, choices=agent.choices),
        )
        return Desk(outlet, self.turn, any(each.mode is not Mode.REPORT for each in self.joining))

    @property
    def looping(self) -> bool:
        """Whether the model's last call ran into the loop guard, and not for the first time."""
        return self.calls.looped_again_in(self._leaf)

    def flush(self) -> None:
        if self._turn and self._turn != self._stored:
            turns.save(self.conn, self._turn)
            self._stored = self._turn
        state = {"leaf_id": self._leaf, "planning": self.planning, "wakes": self._wakes}
        if any(getattr(self.session, name) != value for name, value in state.items()):
            sessions.change(self.conn, self.session.id, **state)

    # The turn

    def begin(self) -> bool:
        """Begin a turn for the oldest unread request. False if there is none."""
        waiting = [each for each in self._inputs if each.mode is not Mode.CONTEXT]
        request = next((each for each in waiting if each.mode is not Mode.REPORT or self._wakes < MAX_WAKES), None)
        if request is None:
            self._shelve(waiting)
            return False
        self.flush()
        self._wakes = self._wakes + 1 if request.mode is Mode.REPORT else 0
        quiet = request.quiet or bool(self.session.parent_id) or not self.session.place
        turn = Turn(new_id(), self.session.id, request.authors, new_id(), self.outlet.now)
        self.turn = self._stored = replace(turn, quiet=quiet, agent=request.agent, uninvited=request.uninvited)
        self.answered_by, self._agent, self.calls, self.retry_at = "", None, Ledger(self.outlet), None
        turns.add(self.conn, self.turn)
        for each in self._inputs[: self._inputs.index(request) + 1]:
            self._read(each, Role.REQUEST if each is request else Role.CONTEXT)
        return True

    def _shelve(self, reports: Sequence[Input]) -> None:
        for each in reports:
            self._set_mode(each, Mode.CONTEXT)
        if reports:
            self.outlet.post(PostKind.NOTICE, Content(wording.shelved([each.author for each in reports])))

    def finish(self, note: str) -> None:
        """End with the answer given. Where that is some run's or parent's result, the subagents are heard first."""
        owed = self.turn.quiet or self.turn.requester.automatic
        children = sessions.descendants(self.conn, self.session.id, at_work=True) if owed else ()
        self.turn = replace(self.turn, cut=note)
        if any(each.name and each.parent_id == self.session.id for each in children):
            self.turn = replace(self.turn, lingers=True)
        else:
            self.end(TurnState.DONE, note=note)

    def end(self, state: TurnState, cause: str = "", *, text: str = "", note: str = "") -> None:
        for call in self.calls.open:
            self.skip(call, cause)
        self.calls.mark_redone()
        # A step's or a subagent's result is left as it is, since it may have to fit a schema.
        if state is TurnState.DONE and not self.session.parent_id:
            self.turn = closing.with_caveats(self.turn)
        result = self.turn.result if state is TurnState.DONE else text or note
        quiet = self.turn.quiet or closing.keeps_silent(self.outlet, self.turn, state, self.calls)
        self.turn = replace(self.turn, state=state, ended_at=self.outlet.now, result=result, quiet=quiet, outage=None)
        for listener in self._on_end:
            listener(self.outlet, self.turn)
        if self.turn.quiet:
            # Its run or its parent takes it from here, so no report may begin a turn that nobody waits for.
            for report in [each for each in self._inputs if each.mode is Mode.REPORT]:
                self._set_mode(report, Mode.CONTEXT)
            return
        said = wording.paragraphs(silence.without_mark(self.turn.reply_text), text) or note or wording.NO_ANSWER
        closing.finish(self.outlet, self.turn, self._reply_content(said, note), mentions=self._mentions)

    def set_caveats(self, changed: Mapping[str, str]) -> None:
        """Change what the answer must admit at its end. An empty text removes the caveat of that key."""
        self.turn = replace(self.turn, caveats=caveats.updated(self.turn.caveats, changed))

    def rest(self, *, paused: bool) -> None:
        """Let go of the session, until someone wakes it, a prompt is due, or it is time to try the model again."""
        self.outlet.dispatcher.signal(self.conn, Topic.WORK, self.session.account)
        due = []
        if self.active:
            if paused:
                self.end_reply_early(note="Paused.")
            elif not self.retry_at:
                self.end_reply_early(wording.NEEDS_APPROVAL if self.open_prompts else wording.NEEDS_SUBAGENTS)
            self.turn = replace(self.turn, state=TurnState.PARKED, recoveries=0)
            due = [prompt.remind_at or prompt.deadline for prompt in self.open_prompts]
            due += [self.retry_at] if self.retry_at else []
        if paused and (self.active or any(each.mode is not Mode.CONTEXT for each in self._inputs)):
            due.append(self.outlet.now + PAUSED_SECONDS)
        if due:
            self.outlet.dispatcher.wake(self.conn, self.session, at=min(due))
        else:
            sessions.set_wake(self.conn, self.session.id, None)

    # Messages

    def read_inputs(self) -> None:
        """Move all that need not wait into the history. Whoever steered joins the turn's authors."""
        joining = self.joining
        if self.steers and self.turn.uninvited:
            # Nothing of it has been shown, and it may yet have nothing to say.
            self.turn = replace(self.turn, reply_text=silence.without_mark(self.turn.reply_text))
        elif self.steers and self.turn.reply_text:
            self.end_reply_early()
        for each in list(self._inputs):
            if each.mode is Mode.CONTEXT:
                self._read(each, Role.CONTEXT)
            elif each.mode is Mode.REPORT:
                self._read(each, Role.CONTEXT)
                self.turn = replace(self.turn, lingers=False, result="")
            elif each in joining:
                self._read(each, Role.STEER)
                self._join(each)

    def _join(self, steer: Input) -> None:
        authors = {author.id: author for author in (*self.turn.authors, *steer.authors)}
        rounds = self.turn.rounds if steer.mode is Mode.EVENT else 0
        self.turn, self._wakes = replace(self.turn, authors=tuple(authors.values()), rounds=rounds, lingers=False), 0
        self.turn = replace(self.turn, uninvited=self.turn.uninvited and steer.uninvited)
        if not steer.author.automatic:
            self.turn = replace(self.turn, outage=None)  # A person's new message gets the whole wait for a model.
        if self.turn.quiet and not (steer.author.automatic or self.session.parent_id):
            # A person wants an answer. All that it has said so far was on the way to one.
            self.turn = replace(self.turn, quiet=False, reply_text=self.turn.result)

    def take_urgent_steers(self) -> list[Input]:
        """The steers sent with `!now`. Each interrupts once, and is a plain steer from then on."""
        urgent = [each for each in self._inputs if each.mode is Mode.NOW]
        for each in urgent:
            self._set_mode(each, Mode.PLAIN)
        return urgent

    def _set_mode(self, each: Input, mode: Mode) -> None:
        inputs.set_mode(self.conn, each.id, mode)
        self._inputs[self._inputs.index(each)] = replace(each, mode=mode)

    def add_answer(self, answer: Answer, origin: Origin, asked: Sequence[CheckedCall] = ()) -> None:
        text, self.answered_by = answer.text.strip("\n") if answer.text.strip() else "", answer.model
        said = wording.paragraphs(self.turn.reply_text, text)
        result = self.turn.result if asked else wording.paragraphs(self.turn.result, text)
        self.turn = replace(self.turn, reply_text=said, result=result, rounds=self.turn.rounds + 1, recoveries=0)
        if text or asked:
            message_id = self._append_answer(text, origin, answer.replay, last=not asked)
            self.calls.add_all(self.turn, message_id, asked, origin)

    def add_inner(self, said: str, asked: CheckedCall, origin: Origin) -> Call:
        """What an agent inside a call has said, and the call that it then wants to make. That is no round of ours."""
        self.turn = replace(self.turn, reply_text=wording.paragraphs(self.turn.reply_text, said := said.strip()))
        message_id = self._append_answer(said, origin, None, last=False)
        state = CallState.FAILED if asked.problem else CallState.WAITING
        return self.calls.add(self.turn, message_id, asked, state, asked.problem or "", origin)

    def _append_answer(self, text: str, origin: Origin, replay: Replay | None, *, last: bool) -> int:
        """A thread is sure to get only the last answer of a quiet or uninvited turn, and nothing of a child's turn."""
        posted = not self.session.parent_id and (last or not (self.turn.quiet or self.turn.uninvited))
        message = Message(0, Role.ASSISTANT, None, text, self.outlet.now, replay=replay, origin=origin, posted=posted)
        return self._append(message)

    def _read(self, each: Input, role: Role) -> None:
        self.planning = self.planning or (each.plans and role is not Role.CONTEXT)
        carried = (each.source, each.files, each.mentions, self.planning, each.behalf)
        if each.preface:
            self.turn = replace(self.turn, reply_text=wording.paragraphs(self.turn.reply_text, each.preface))
        self._append(Message(0, role, each.author, each.text, each.created_at, *carried, origin=each.origin))
        inputs.remove(self.conn, each.id)
        self._inputs.remove(each)

    def _append(self, message: Message) -> int:
        placed = replace(message, turn_id=self.turn.id, parent_id=self._leaf)
        self._leaf = messages.add(
            self.conn, self.session.id, placed, audiences.of_message(self.session, self.turn, placed)
        )
        return self._leaf

    # Calls

    def start(self, call: Call, *, read_only: bool) -> Call:
        return self.calls.start(self.turn, call, read_only=read_only)

    def apply(self, call: Call, run: InCommit, desk: Desk, *, read_only: bool) -> bool:
        """Make a call whose effect is part of this commit. False if it has no result yet."""
        result = apply_call(call, run, desk)
        if not read_only:
            self.session = sessions.get(self.conn, self.session.id)  # It may have changed the session.
        if isinstance(result, Result):
            self.settle(self.start(call, read_only=read_only), result)
        elif call.state is not CallState.WAITING:
            self.turn = replace(self.turn, reply_text=wording.paragraphs(self.turn.reply_text, result.note))
            self.calls.hold(call)
        return not isinstance(result, Later)

    def close_live_prompts(self) -> None:
        """Between two steps no call runs. If one has asked something, the reply goes on below that."""
        asked = self.calls.live_prompts
        for prompt in asked:
            asking.withdraw(self.outlet, prompt, asking.CALL_OVER)
            if prompt.kind is PromptKind.APPROVAL and self.calls[prompt.call_id].state is CallState.WAITING:
                self.skip(self.calls[prompt.call_id], asking.CALL_OVER)
        if any(prompt.kind is PromptKind.QUESTION for prompt in asked):
            self.end_reply_early(wording.NEEDS_ANSWER)

    def settle(self, call: Call, result: Result, withdrawn_because: str = "", *, rule: str = "") -> None:
        self.calls.settle(self.turn, call.id, result, withdrawn_because, rule)
        self.turn = replace(self.turn, recoveries=0)
        self.set_caveats(dict(result.caveats))
        if result.attached:
            text = f"These files came with the result of {call.tool}."
            bringing = Input(0, wording.TOOL, text, Mode.CONTEXT, self.outlet.now, files=result.attached)
            inputs.add(self.conn, self.session.id, replace(bringing, origin=self.calls[call.id].origin))
            self._inputs = inputs.unread(self.conn, self.session.id)

    def skip(self, call: Call, cause: str) -> None:
        self.settle(call, Result(CallState.SKIPPED, f"Not run: {cause}."), cause)

    # The reply

    def end_reply_early(self, otherwise: str = "", *, note: str = "") -> None:
        """Finish the reply so far, so that the rest comes below a prompt or a steer and not above it."""
        if not self.turn.quiet and (self.turn.reply_text or outbox.get(self.conn, self.turn.reply)):
            self.calls.move_open_to(following := new_id())
            content = self._reply_content(self.turn.reply_text or otherwise or note, note)
            self.outlet.reply(self.turn.reply, content, self.turn)
            self.turn = replace(self.turn, reply=following, reply_text="")

    def _reply_content(self, text: str, note: str) -> Content:
        return closing.content_of(self.conn, self._leaf, self.calls.shown_in(self.turn.reply), self.model, text, note)
