"""Sees a run with a single prompt through: waits for its turn, retries it, and posts what a quiet turn has left."""

from agent import wording
from bot.automation import unchecked
from bot.automation.errand import MAY_BE_SILENT, Errand
from storage import outbox
from storage.records import File, RunState, Turn, TurnState


def begin(errand: Errand, prompt: str, files: tuple[File, ...], *, quiet: bool) -> None:
    assert errand.run.session_id
    text = wording.paragraphs(prompt, MAY_BE_SILENT if errand.run.may_be_silent else "")
    errand.ask(errand.run.session_id, text, files, quiet=quiet or errand.run.may_be_silent)


def advance(errand: Errand) -> None:
    if errand.run.state is RunState.WAITING:
        return errand.go_on()
    match errand.outcome():
        case TurnState.RUNNING:
            errand.change(due_at=None)
        case Turn(state=TurnState.DONE) as turn:
            _finish(errand, turn)
        case Turn(state=TurnState.FAILED) as turn:
            # A turn that is not quiet has a person in it, who has been told and can ask again.
            if not (turn.quiet and errand.retry(turn.result)):
                _post(errand, turn, turn.result)
                errand.end(RunState.FAILED, turn.result)
        case stopped:
            errand.end(RunState.STOPPED, stopped.result if isinstance(stopped, Turn) else "Stopped.")
    return None


def _finish(errand: Errand, turn: Turn) -> None:
    if answer := errand.answer_in(turn.result):
        _post(errand, turn, answer)
        errand.end(RunState.DONE, answer)
    elif notice := unchecked.notice(errand):
        if not unchecked.is_repeat(errand, notice):
            _post(errand, turn, notice)
        errand.end(RunState.FAILED, notice)
    else:
        errand.end(RunState.SILENT, "")


def _post(errand: Errand, turn: Turn, text: str) -> None:
    """Under the turn's own marker, so that of the runs that share a turn only one posts."""
    if turn.quiet and text and not outbox.get(errand.conn, turn.reply):
        errand.post_answer(text, turn.reply, turn, turn.cut)
