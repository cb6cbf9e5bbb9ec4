"""Writes a turn's reply in its final form: the text, its caveats, its footer, and the notifications that go with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent.context.history import MAX_MESSAGES
from agent.sessions.writer import SessionWriter
from agent.turn.mentions import find_mentions
from agent.turn.tool_calls import ToolCalls
from agent.util import reply_texts, silence
from agent.util.formatting import escape_markdown, paragraphs
from storage.queries import messages, outbox
from storage.records import CallState, Person, PostContent, PostKind, Turn, TurnState
from storage.schema.columns import new_id

LONG_SECONDS = 60.0
"""After a turn has taken this long, its requester has probably looked away, and is notified when it ends."""
_ENDINGS = {
    TurnState.DONE: "I have finished.",
    TurnState.STOPPED: "I was stopped.",
    TurnState.FAILED: "I could not finish.",
}


@dataclass(frozen=True, kw_only=True)
class TurnReply:
    """The post in which a turn's text appears. It may exist in the outbox already, as a streamed draft.

    Most turns have one reply. A turn closes its reply early and begins another when something else is posted in
    between, such as a prompt, so that the thread reads in order.
    """

    writer: SessionWriter
    turn: Turn
    calls: ToolCalls
    leaf_id: int | None
    """The end of the history in which mentioned people are looked up."""
    model_label: str

    def end_early(self, text_if_empty: str, note: str) -> Turn:
        """Close the reply if there is anything to close. Return the turn, with the marker of its next reply."""
        turn = self.turn
        if turn.quiet or not (turn.reply_text or outbox.get(self.writer.conn, turn.reply)):
            return turn
        next_reply = new_id()
        self.calls.move_open_to(next_reply)
        self._write(self._content(turn.reply_text or text_if_empty or note, note))
        return replace(turn, reply=next_reply, reply_text="")

    def stays_silent(self, final_state: TurnState) -> bool:
        """Whether the turn ends with no post. Only an uninvited turn may, if it has not acted or shown a draft."""
        turn = self.turn
        if not turn.uninvited or final_state is TurnState.STOPPED or not silence.is_silent(turn.result):
            return False
        acted = any(call.state in (CallState.DONE, CallState.UNKNOWN) and not call.read_only for call in self.calls)
        return not (acted or outbox.get(self.writer.conn, turn.reply))

    def finish(self, added_text: str, note: str, *, supports_mentions: bool) -> None:
        """Write the last reply of a turn that has ended."""
        text = paragraphs(silence.without_mark(self.turn.reply_text), added_text) or note or reply_texts.NO_ANSWER
        content = self._content(text, note)
        if supports_mentions:
            self._write_and_notify(content)
        else:
            self._write(content)

    def _write_and_notify(self, content: PostContent) -> None:
        """Write the reply, and notify the people whom it mentions and a requester who has waited long."""
        turn = self.turn
        requester = turn.requester
        stopped_by_requester = turn.stopped_by is not None and turn.stopped_by.id == requester.id
        took_long = self.writer.now - turn.started_at > LONG_SECONDS
        notify_requester = took_long and not (stopped_by_requester or requester.automatic)
        mentioned = tuple({person.id: person for person in content.names if person.id != requester.id}.values())
        if not ((notify_requester or mentioned) and self._draft_was_sent()):
            self._write(replace(content, notify=(requester.id,)) if notify_requester else content)
            return

        # The reply will be an edit of its draft. An edit notifies nobody, so the mentions go in a new post.
        self._write(content)
        lines = []
        if notify_requester:
            lines.append(f"{_format_mentions([requester])} {_ENDINGS[turn.state]}")
        if mentioned:
            lines.append(f"{_format_mentions(mentioned)} You are mentioned above.")
        self.writer.post(PostKind.NOTICE, PostContent("\n".join(lines), names=(requester, *mentioned)))

    def _draft_was_sent(self) -> bool:
        draft = outbox.get(self.writer.conn, self.turn.reply)
        return bool(draft and draft.parts)

    def _content(self, text: str, note: str) -> PostContent:
        """Add the footer and the mentions to a text. A note goes in the footer, unless it is the whole text."""
        is_only_note = note == text
        calls = self.calls.shown_in(self.turn.reply)
        footer = reply_texts.reply_footer(calls, self.model_label, "" if is_only_note else note)
        history = messages.path(self.writer.conn, self.leaf_id, MAX_MESSAGES) if "@" in text else ()
        return PostContent(escape_markdown(note) if is_only_note else text, footer, names=find_mentions(text, history))

    def _write(self, content: PostContent) -> None:
        self.writer.write_reply(self.turn.reply, content, self.turn)


def with_caveats(turn: Turn) -> Turn:
    """Return the turn with a last line that lists what its answer does not cover."""
    if not turn.caveats or silence.is_silent(turn.result):
        return turn
    uncovered = "; ".join(dict.fromkeys(text for _, text in turn.caveats))
    line = f"*Not covered: {escape_markdown(uncovered)}.*"
    return replace(turn, reply_text=f"{turn.reply_text}\n\n{line}", result=f"{turn.result}\n\n{line}")


def _format_mentions(people: Sequence[Person]) -> str:
    return " ".join(f"@{escape_markdown(person.name)}" for person in people)
