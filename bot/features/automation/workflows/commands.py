"""The command for workflows."""

from dataclasses import replace
from difflib import get_close_matches

from agent.util.formatting import escape_markdown, one_line
from bot.bridge import requests
from bot.bridge.visit import NotYet, Visit
from bot.features.automation.workflows.engine import WorkflowRefusedError
from storage.deletion.markers import DELETED
from storage.queries import runs, sessions
from storage.records import Run, RunState

TAKES = r"list|run(\s.+)?|(cancel|resume)(\s+\d{1,18})?"


def workflow(visit: Visit, argument: str) -> None:
    verb, name, text, *_ = [*argument.split(maxsplit=2), "", "", ""]
    try:
        match verb.lower():
            case "run" if name:
                _run(visit, name.strip("`"), text)
            case "cancel":
                _cancel(visit, name)
            case "resume":
                _resume(visit, name)
            case _:
                _list(visit)
    except WorkflowRefusedError as refusal:
        visit.say(escape_markdown(str(refusal)))


def _usable(visit: Visit) -> list[str]:
    known = visit.services.controls.workflows.settings
    return [name for name, each in known.items() if visit.services.directory.matches(visit.person, each.users)]


def _list(visit: Visit) -> None:
    known = visit.services.controls.workflows.settings
    lines = [
        f"- `{name}` {escape_markdown(one_line(known[name].description or known[name].steps[0].prompt, 100))}"
        for name in _usable(visit)
    ]
    usage = "`!workflow run NAME [INPUT]` runs one. In its thread there are `!workflow cancel` and `!workflow resume`."
    visit.say("\n".join([*lines, "", usage]) if lines else "There is no workflow that you can run.")


def _run(visit: Visit, name: str, text: str) -> None:
    controls = visit.services.controls
    if name not in controls.workflows.settings:
        near = get_close_matches(name, _usable(visit), n=1)
        advice = f"Did you mean `{near[0]}`?" if near else "`!workflow` lists them."
        return visit.say(f"There is no workflow {escape_markdown(one_line(name, 64))}. {advice}")
    controls.check_workflow(name, text, visit.person)
    if not requests.take_on(visit):
        return None
    if visit.slash and not visit.binding:
        session = visit.create_session(
            heading=f"**{escape_markdown(name)}**", handle=getattr(visit.event, "handle", None)
        )
    else:
        session = visit.own_session()
    return controls.start_workflow(visit.conn, session, name, replace(visit.said, text=text))


def _here(visit: Visit, number: str) -> list[Run]:
    here = [each for each in sessions.in_thread(visit.conn, visit.thread) if visit.binding and not each.parent_id]
    found = sorted((run for each in here for run in runs.of_session(visit.conn, each.id)), key=lambda run: run.id)
    return [run for run in found if run.workflows and number in ("", str(run.id))]


def _cancel(visit: Visit, number: str) -> None:
    stop = visit.services.controls.stop
    stopped = [stop(visit.conn, run, visit.person, visit.now) for run in _here(visit, number) if not run.ended_at]
    if any(stopped):
        visit.say("Cancelled. `!workflow resume` goes on from the step that it was at.")
    else:
        visit.say("No workflow is running in this thread.")


def _resume(visit: Visit, number: str) -> None:
    halted = [run for run in _here(visit, number) if run.state in (RunState.STOPPED, RunState.FAILED)]
    if not halted:
        return visit.say("No workflow has stopped or failed in this thread.")
    run = halted[-1]
    if any(run.worker_id == each.id for each in sessions.descendants(visit.conn, run.session_id or "", at_work=True)):
        raise NotYet  # Its step ends in a moment.
    if run.input == DELETED:
        return visit.say("The message that began it was deleted, so it can't go on.")
    if run.session_id and requests.take_on(visit):
        sessions.lock(visit.conn, run.session_id)
        sessions.change_family(visit.conn, run.session_id, places=visit.prepared.places)
        visit.services.controls.resume(visit.conn, run, visit.person, visit.now)
    return None
