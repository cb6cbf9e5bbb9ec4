"""A session's turn as one transaction sees it, with every change that can be made to it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from agent.dispatch.base import WakeupTopic
from agent.hooks.executor import HookVeto
from agent.llm.base import ModelAnswer
from agent.permissions import audiences
from agent.permissions.approvals import user_prompts
from agent.profiles.registry import Agent, AgentRegistry
from agent.sessions.writer import SessionWriter
from agent.tools import caveats
from agent.tools.arguments import CheckedCall
from agent.tools.base import PendingResult, TransactionalTool, TransactionContext
from agent.tools.execution import ToolResult, run_transactional_call, vetoed_result
from agent.tools.missing_tools import with_missing_tools
from agent.tools.toolbox import ToolCatalog
from agent.turn.pending_inputs import PendingInputs
from agent.turn.reply import TurnReply, with_caveats
from agent.turn.tool_calls import ToolCalls
from agent.util import model_texts, reply_texts, silence
from agent.util.formatting import paragraphs
from storage.queries import calls, messages, prompts, sessions, turns
from storage.records import (
    CallState,
    InputMode,
    Message,
    MessageRole,
    ModelOutage,
    Origin,
    PendingMessage,
    PostContent,
    PostKind,
    PromptKind,
    ProviderState,
    Session,
    ToolCall,
    Turn,
    TurnState,
    UserPrompt,
)
from storage.schema.columns import new_id

PAUSED_SECONDS = 60.0
"""How often a paused session wakes by itself, in case the pause ended just as the session was being parked."""
MAX_WAKES = 3
"""How many turns in a row subagents' reports may begin. Without a limit, a session could keep itself busy for ever."""

TurnEndListener = Callable[[SessionWriter, Turn], None]
"""Is called when a turn ends, inside the transaction that ends it."""


class TurnTransaction:
    """The unit of work of one commit: a session's active turn, its tool calls and its unread messages.

    It lives for one transaction, which must hold the session's lock. Changes to the turn's and the session's own rows
    are collected in memory, so call `flush` last.
    """

    def __init__(
        self,
        writer: SessionWriter,
        agent_registry: AgentRegistry,
        on_end: Sequence[TurnEndListener],
        *,
        supports_mentions: bool,
    ) -> None:
        self.writer = writer
        self.conn = writer.conn
        self.session = writer.session
        self._agent_registry = agent_registry
        self._on_end = on_end
        self._supports_mentions = supports_mentions

        # The fields of the session that a turn changes.
        self._leaf_id = self.session.leaf_id
        self._planning = self.session.planning
        self._wakes = self.session.wakes

        self._turn = turns.active(self.conn, self.session.id)
        self._stored_turn = self._turn
        self._agent: Agent | None = None
        self._answering_model = ""
        self._retry_at: float | None = None
        self.calls = ToolCalls(writer, calls.of_turn(self.conn, self._turn.id) if self._turn else ())
        self.inputs = PendingInputs(self.conn, self.session.id)

    def flush(self) -> None:
        """Store the changes to the turn and to the session."""
        if self._turn and self._turn != self._stored_turn:
            turns.save(self.conn, self._turn)
            self._stored_turn = self._turn
        fields = {"leaf_id": self._leaf_id, "planning": self._planning, "wakes": self._wakes}
        if any(getattr(self.session, name) != value for name, value in fields.items()):
            sessions.change(self.conn, self.session.id, **fields)

    # Reading the state

    @property
    def active(self) -> bool:
        """Whether the session has a turn that has not ended."""
        return self._turn is not None and self._turn.ended_at is None

    @property
    def turn(self) -> Turn:
        assert self._turn is not None
        return self._turn

    @property
    def agent(self) -> Agent:
        if not self._agent:
            self._agent = self._agent_registry.agent_for(self.session, self._turn)
        return self._agent

    @property
    def model_label(self) -> str:
        """The model to name under the reply. It may be a fallback or a cheaper model, and not the agent's first."""
        return self._answering_model or self.agent.model.label

    @property
    def planning(self) -> bool:
        """Whether the session is in plan mode."""
        return self._planning

    @property
    def retry_at(self) -> float | None:
        """When to try the model again, if this commit found it unavailable."""
        return self._retry_at

    @property
    def open_prompts(self) -> list[UserPrompt]:
        return prompts.open_in(self.conn, self.session.id)

    @property
    def waits_for_subagents(self) -> bool:
        """Whether the turn has answered, and stays open only until a subagent reports or someone steers it."""
        return self.turn.lingers and not self._joining_inputs()

    @property
    def is_looping(self) -> bool:
        """Whether the model's last answer hit the loop guard, and not for the first time in this turn."""
        return self.calls.looped_again_in(self._leaf_id)

    @property
    def project_refusal(self) -> str | None:
        """Why the turn's authors may not work in the session's project. None if they may."""
        return self._agent_registry.projects.refusal_reason(self.conn, self.session.project, self.turn.authors)

    @property
    def has_internal_project(self) -> bool:
        """Whether the session works in a project that the config does not assign to this exact place."""
        return bool(self.session.project) and not self._agent_registry.projects.is_assigned_to_place(self.session)

    def current_session(self) -> Session:
        """Return the session with the changes that this transaction has made."""
        return replace(self.session, leaf_id=self._leaf_id, planning=self._planning)

    def tool_context(self) -> TransactionContext:
        """Return the context for a tool's code that runs inside this transaction."""
        agent_name = self.turn.agent or self.session.agent
        session = replace(self.current_session(), agent=agent_name, choices=self.agent.choices)
        interrupted = any(message.mode is not InputMode.REPORT for message in self._joining_inputs())
        return TransactionContext(replace(self.writer, session=session), self.turn, interrupted)

    def needs_another_answer(self, *, answered_before: bool) -> bool:
        """Whether a message has arrived that needs another model call, so that the latest answer is not the last.

        Webhook events could arrive for ever, so they extend a turn by only one answer. A quiet top-level turn owes its
        result to a run, so a person's message waits until that turn has ended.
        """
        owes_result = self.turn.quiet and not self.session.parent_id

        def extends_turn(message: PendingMessage) -> bool:
            if message.mode is InputMode.EVENT:
                return not answered_before
            return not (owes_result and message.steers)

        return any(map(extends_turn, self._joining_inputs()))

    def _joining_inputs(self) -> list[PendingMessage]:
        return self.inputs.joining_turn_of(self.turn.requester)

    # Beginning, parking and ending a turn

    def begin(self) -> bool:
        """Begin a turn for the oldest unread request. Return False if there is none."""
        waiting = self.inputs.needing_response
        request = next((new for new in waiting if new.mode is not InputMode.REPORT or self._wakes < MAX_WAKES), None)
        if request is None:
            if waiting:  # Only reports are waiting, and reports have begun too many turns in a row.
                self.inputs.keep_reports_as_context()
                self.writer.post(
                    PostKind.NOTICE,
                    PostContent(reply_texts.shelved_reports_notice([report.author for report in waiting])),
                )
            return False

        self.flush()  # The previous turn may have ended in this same transaction.
        self._wakes = self._wakes + 1 if request.mode is InputMode.REPORT else 0
        self._turn = Turn(
            id=new_id(),
            session_id=self.session.id,
            authors=request.authors,
            reply=new_id(),
            started_at=self.writer.now,
            quiet=request.quiet or bool(self.session.parent_id) or not self.session.place,
            agent=request.agent,
            uninvited=request.uninvited,
        )
        self._stored_turn = self._turn
        self._agent = None
        self._answering_model = ""
        self._retry_at = None
        self.calls = ToolCalls(self.writer)
        turns.add(self.conn, self.turn)
        for earlier in self.inputs.before(request):
            self._move_to_history(earlier, MessageRole.CONTEXT)
        self._move_to_history(request, MessageRole.REQUEST)
        return True

    def resume(self) -> None:
        """Mark a newly claimed turn as running. If it was running already, its last owner crashed: count a recovery."""
        crashed = self.turn.state is TurnState.RUNNING
        self._turn = replace(self.turn, state=TurnState.RUNNING, recoveries=self.turn.recoveries + crashed)

    def mark_running(self) -> None:
        self._turn = replace(self.turn, state=TurnState.RUNNING)

    def mark_parked(self) -> None:
        """Mark the turn as parked during a step that only waits. Unlike `park`, this keeps hold of the session."""
        self._turn = replace(self.turn, state=TurnState.PARKED)

    def park(self, *, paused: bool) -> None:
        """Release the session until someone wakes it, a prompt is due, or it is time to try the model again."""
        self.writer.dispatcher.signal(self.conn, WakeupTopic.WORK, self.session.account)
        wake_times = []
        if self.active:
            if paused:
                self.end_reply_early(note="Paused.")
            elif not self._retry_at:
                self.end_reply_early(reply_texts.NEEDS_APPROVAL if self.open_prompts else reply_texts.NEEDS_SUBAGENTS)
            self._turn = replace(self.turn, state=TurnState.PARKED, recoveries=0)
            wake_times = [prompt.remind_at or prompt.deadline for prompt in self.open_prompts]
            if self._retry_at:
                wake_times.append(self._retry_at)
        if paused and (self.active or self.inputs.needing_response):
            wake_times.append(self.writer.now + PAUSED_SECONDS)
        if wake_times:
            self.writer.dispatcher.wake(self.conn, self.session, at=min(wake_times))
        else:
            sessions.set_wake(self.conn, self.session.id, None)

    def finish(self, note: str) -> None:
        """End the turn with the answer that it has. `note` says why that answer was cut short, if it was.

        If the answer is the result of a run or of a subagent, the turn first waits for its own subagents' reports.
        """
        owes_result = self.turn.quiet or self.turn.requester.automatic
        working = sessions.descendants(self.conn, self.session.id, at_work=True) if owes_result else ()
        self._turn = replace(self.turn, cut=note)
        if any(child.name and child.parent_id == self.session.id for child in working):
            self._turn = replace(self.turn, lingers=True)
        else:
            self.end(TurnState.DONE, note=note)

    def end(self, state: TurnState, cause: str = "", *, text: str = "", note: str = "") -> None:
        """End the turn, tell the listeners, and write the last reply.

        Open calls are skipped because of `cause`. `text` is added to the reply, and `note` goes in its footer.
        """
        for call in self.calls.open:
            self.skip(call, cause)
        self.calls.mark_redone()
        # The result of a workflow step or a subagent gets no caveats, because it may have to fit a schema.
        if state is TurnState.DONE and not self.session.parent_id:
            self._turn = with_caveats(self.turn)
        self._turn = replace(
            self.turn,
            state=state,
            ended_at=self.writer.now,
            result=self.turn.result if state is TurnState.DONE else text or note,
            quiet=self.turn.quiet or self._reply().stays_silent(state),
            outage=None,
        )
        for listener in self._on_end:
            listener(self.writer, self.turn)
        if self.turn.quiet:
            # The turn's run or parent takes over from here, so no report may begin a turn that nobody waits for.
            self.inputs.keep_reports_as_context()
        else:
            self._reply().finish(text, note, supports_mentions=self._supports_mentions)

    # Other changes to the turn

    def set_caveats(self, changed: Mapping[str, str]) -> None:
        """Change what the answer must admit at its end. An empty text removes the caveat with that key."""
        self._turn = replace(self.turn, caveats=caveats.merge_caveats(self.turn.caveats, changed))

    def note_missing_tools(self, catalog: ToolCatalog) -> None:
        """Set or remove the caveat for the tools that the next model call lacks."""
        self._turn = with_missing_tools(self.turn, catalog)

    def set_model_label(self, label: str) -> None:
        self._answering_model = label

    def leave_plan_mode(self) -> None:
        self._planning = False

    def wait_for_model(self, outage: ModelOutage, retry_at: float) -> None:
        """Record a model outage. The turn takes no further step in this commit, and wakes at `retry_at`."""
        self._turn = replace(self.turn, outage=outage)
        self._retry_at = retry_at

    def mark_outage_announced(self) -> None:
        self._turn = replace(self.turn, told_of_outage=True)

    def clear_outage(self) -> None:
        self._turn = replace(self.turn, outage=None)

    # Messages

    def read_inputs(self) -> None:
        """Move into the history each unread message that need not wait for a turn of its own."""
        joining = self._joining_inputs()
        if self.inputs.steers and self.turn.uninvited:
            # Nothing of this turn has been shown and it may still end silently, so its reply is not closed.
            self._turn = replace(self.turn, reply_text=silence.without_mark(self.turn.reply_text))
        elif self.inputs.steers and self.turn.reply_text:
            self.end_reply_early()
        for message in self.inputs:
            if message.mode is InputMode.CONTEXT:
                self._move_to_history(message, MessageRole.CONTEXT)
            elif message.mode is InputMode.REPORT:
                self._move_to_history(message, MessageRole.CONTEXT)
                self._turn = replace(self.turn, lingers=False, result="")
            elif message in joining:
                self._move_to_history(message, MessageRole.STEER)
                self._apply_steer(message)

    def _apply_steer(self, steer: PendingMessage) -> None:
        """Add whoever steered to the turn's authors, which narrows its rights, and reset the turn's limits."""
        authors = {author.id: author for author in (*self.turn.authors, *steer.authors)}
        self._wakes = 0
        self._turn = replace(
            self.turn,
            authors=tuple(authors.values()),
            rounds=self.turn.rounds if steer.mode is InputMode.EVENT else 0,
            lingers=False,
            uninvited=self.turn.uninvited and steer.uninvited,
        )
        if steer.author.automatic:
            return
        self.clear_outage()  # A person's new message gets the full waiting time for a model.
        if self.turn.quiet and not self.session.parent_id:
            # A person now wants an answer. What the turn wrote between its tool calls is not part of that answer.
            self._turn = replace(self.turn, quiet=False, reply_text=self.turn.result)

    def add_answer(self, answer: ModelAnswer, origin: Origin, new_calls: Sequence[CheckedCall] = ()) -> None:
        """Store one answer of the model, with the tool calls that it makes. This counts as a round."""
        text = answer.text.strip("\n") if answer.text.strip() else ""
        self._answering_model = answer.model
        self._add_to_reply(text)
        result = self.turn.result if new_calls else paragraphs(self.turn.result, text)
        self._turn = replace(self.turn, result=result, rounds=self.turn.rounds + 1, recoveries=0)
        if text or new_calls:
            message_id = self._append_answer(text, origin, answer.replay, is_last=not new_calls)
            self.calls.add_all(self.turn, message_id, new_calls, origin)

    def add_nested_call(self, text: str, new_call: CheckedCall, origin: Origin) -> ToolCall:
        """Store what a nested agent has written, and the call that it wants to make next. This counts as no round."""
        text = text.strip()
        self._add_to_reply(text)
        message_id = self._append_answer(text, origin, None, is_last=False)
        state = CallState.FAILED if new_call.problem else CallState.WAITING
        return self.calls.add(self.turn, message_id, new_call, state, new_call.problem or "", origin)

    def _append_answer(self, text: str, origin: Origin, replay: ProviderState | None, *, is_last: bool) -> int:
        # A thread is sure to get only the last answer of a quiet or uninvited turn, and nothing of a child's turn.
        posted = not self.session.parent_id and (is_last or not (self.turn.quiet or self.turn.uninvited))
        message = Message(
            0, MessageRole.ASSISTANT, None, text, self.writer.now, replay=replay, origin=origin, posted=posted
        )
        return self._append_message(message)

    def _move_to_history(self, pending: PendingMessage, role: MessageRole) -> None:
        if pending.plans and role is not MessageRole.CONTEXT:
            self._planning = True
        if pending.preface:
            self._add_to_reply(pending.preface)
        message = Message(
            id=0,
            role=role,
            author=pending.author,
            text=pending.text,
            created_at=pending.created_at,
            source=pending.source,
            files=pending.files,
            mentions=pending.mentions,
            plans=self._planning,
            behalf=pending.behalf,
            origin=pending.origin,
            annotation=pending.annotation,
        )
        self._append_message(message)
        self.inputs.remove(pending)

    def _append_message(self, message: Message) -> int:
        """Add a message at the end of the session's active branch, and return its id."""
        message = replace(message, turn_id=self.turn.id, parent_id=self._leaf_id)
        audience = audiences.message_audience(self.session, self.turn, message)
        self._leaf_id = messages.add(self.conn, self.session.id, message, audience)
        return self._leaf_id

    # Tool calls

    def mark_started(self, call: ToolCall, *, read_only: bool) -> ToolCall:
        return self.calls.mark_started(self.turn, call, read_only=read_only)

    def run_transactional(
        self, call: ToolCall, tool: TransactionalTool, context: TransactionContext, *, read_only: bool
    ) -> bool:
        """Run a call whose effect is part of this commit. Return False if it has no result yet."""
        result = run_transactional_call(call, tool, context)
        if not read_only:
            self.session = sessions.get(self.conn, self.session.id)  # The tool may have changed the session.
        if not isinstance(result, PendingResult):
            self.settle(self.mark_started(call, read_only=read_only), result)
            return True
        if call.state is not CallState.WAITING:
            self._add_to_reply(result.note)
            self.calls.mark_waiting(call)
        return False

    def settle(self, call: ToolCall, result: ToolResult, withdrawn_because: str = "", *, rule: str = "") -> None:
        """Give a call its final result. With `withdrawn_because`, its open prompts are withdrawn for that reason."""
        self.calls.settle(self.turn, call.id, result, withdrawn_because, rule)
        self._turn = replace(self.turn, recoveries=0)
        self.set_caveats(dict(result.caveats))
        if result.attached:
            files_message = PendingMessage(
                id=0,
                author=model_texts.TOOL_AUTHOR,
                text=f"These files came with the result of {call.tool}.",
                mode=InputMode.CONTEXT,
                created_at=self.writer.now,
                files=result.attached,
                origin=self.calls[call.id].origin,
            )
            self.inputs.add(files_message)

    def settle_vetoed(self, call: ToolCall, veto: HookVeto) -> None:
        self.settle(call, vetoed_result(veto.hook, veto.reason), rule=f"hook {veto.hook}")

    def skip(self, call: ToolCall, cause: str) -> None:
        """Settle a call without running it, and withdraw its open prompts."""
        self.settle(call, ToolResult(CallState.SKIPPED, f"Not run: {cause}."), cause)

    def close_live_prompts(self) -> None:
        """Withdraw the prompts that running calls opened, because between two steps no call is running.

        If a call has asked a question, the reply continues in a new post below that question.
        """
        live_prompts = self.calls.live_prompts
        for prompt in live_prompts:
            user_prompts.withdraw_prompt(self.writer, prompt, user_prompts.CALL_OVER)
            if prompt.kind is PromptKind.APPROVAL and self.calls[prompt.call_id].state is CallState.WAITING:
                self.skip(self.calls[prompt.call_id], user_prompts.CALL_OVER)
        if any(prompt.kind is PromptKind.QUESTION for prompt in live_prompts):
            self.end_reply_early(reply_texts.NEEDS_ANSWER)

    # The reply

    def end_reply_early(self, text_if_empty: str = "", *, note: str = "") -> None:
        """Close the reply so far, so that the rest comes below a prompt or a steer and not above it."""
        self._turn = self._reply().end_early(text_if_empty, note)

    def _add_to_reply(self, text: str) -> None:
        self._turn = replace(self.turn, reply_text=paragraphs(self.turn.reply_text, text))

    def _reply(self) -> TurnReply:
        return TurnReply(
            writer=self.writer, turn=self.turn, calls=self.calls, leaf_id=self._leaf_id, model_label=self.model_label
        )
