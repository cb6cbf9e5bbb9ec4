"""Starts and advances a run that consists of one prompt: waits for its turn, retries it, and posts its answer.

A quiet turn posts nothing by itself, so the run decides afterwards whether there is anything to post.
"""

from agent.util.formatting import paragraphs
from bot.features.automation.runs import incomplete_checks
from bot.features.automation.runs.transaction import SILENCE_INSTRUCTION, RunTransaction
from storage.queries import outbox
from storage.records import RunState, StoredFile, Turn, TurnState


def start(tx: RunTransaction, prompt: str, files: tuple[StoredFile, ...], *, quiet: bool) -> None:
    assert tx.run.session_id
    text = paragraphs(prompt, SILENCE_INSTRUCTION if tx.run.may_be_silent else "")
    tx.send_request(tx.run.session_id, text, files, quiet=quiet or tx.run.may_be_silent)


def advance(tx: RunTransaction) -> None:
    """Take the run's next step, after its turn has ended or the delay before a retry is over."""
    if tx.run.state is RunState.WAITING:
        tx.continue_after_failure()
        return
    match tx.request_outcome():
        case TurnState.RUNNING:
            tx.update(due_at=None)
        case Turn(state=TurnState.DONE) as turn:
            _finish(tx, turn)
        case Turn(state=TurnState.FAILED) as turn:
            # A turn that is not quiet has a person in it, who has been told and can ask again.
            will_retry = turn.quiet and tx.use_retry(turn.result)
            if not will_retry:
                _post_once(tx, turn, turn.result)
                tx.end(RunState.FAILED, turn.result)
        case stopped:
            tx.end(RunState.STOPPED, stopped.result if isinstance(stopped, Turn) else "Stopped.")


def _finish(tx: RunTransaction, turn: Turn) -> None:
    if answer := tx.extract_answer(turn.result):
        _post_once(tx, turn, answer)
        tx.end(RunState.DONE, answer)
    elif notice := incomplete_checks.incomplete_check_notice(tx):
        if incomplete_checks.claim_notice(tx, notice):
            _post_once(tx, turn, notice)
        tx.end(RunState.FAILED, notice)
    else:
        tx.end(RunState.SILENT, "")


def _post_once(tx: RunTransaction, turn: Turn, text: str) -> None:
    """Post a quiet turn's text under the turn's own marker, so that only one of the runs that share the turn posts."""
    if turn.quiet and text and not outbox.get(tx.conn, turn.reply):
        tx.post_answer(text, turn.reply, turn, turn.cut)
