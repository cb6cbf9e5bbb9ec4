"""The command for jobs."""

from typing import cast

from agent.util.durations import format_duration
from agent.util.formatting import escape_markdown, one_line
from bot.bridge.visit import Visit
from bot.features.automation.jobs import store
from bot.features.automation.jobs.controls import JobAction, JobUnchangedError, owner_of
from bot.features.automation.jobs.service import job_origin, load_spec
from storage.queries import runs
from storage.records import Job, Run, RunState

TAKES = r"list|(history|run|pause|resume|delete)(\s+\S+)?"
MOST_LISTED = 40
MOST_RUNS = 10
_USAGE = "`!jobs history NAME` shows a job's runs. There are also `run`, `pause`, `resume` and `delete`."


def manage(visit: Visit, argument: str) -> None:
    verb, name, *_ = [*argument.split(), "", ""]
    visible = [
        job for job in store.list_all(visit.conn) if visit.job_controls.may_manage(job) or _posts_here(visit, job)
    ]
    if verb.lower() in ("", "list"):
        return _list(visit, visible)
    name = name.strip("`*")
    found = [job for job in visible if job.name == name] or [j for j in visible if j.name.partition(".")[0] == name]
    if len(found) != 1 or not (job := store.lock(visit.conn, found[0].name)):
        names = ", ".join(f"`{each.name}`" for each in (found or visible)[:MOST_LISTED])
        return visit.whisper(f"Say which job: {names}." if names else "There is no job that you can see.")
    if verb.lower() == "history":
        return visit.whisper(_history(visit, job))
    if not visit.job_controls.may_manage(job):
        return visit.whisper(f"Only {_who_manages(job)} can {verb.lower()} `{job.name}`.")
    where = (visit.thread.account, visit.thread.place)
    try:
        done = visit.job_controls.apply(visit.conn, job.name, cast(JobAction, verb.lower()), where, visit.now)
    except JobUnchangedError as cause:
        return visit.whisper(str(cause))
    if verb.lower() == "run":
        visit.say_if_paused()
    return visit.say(done)


def _who_manages(job: Job) -> str:
    if job.authors:
        return f"{escape_markdown(job.authors[0].name)} or an admin"
    return "its owner or an admin" if owner_of(job) else "an admin"


def _list(visit: Visit, visible: list[Job]) -> None:
    """Privately, since a person's jobs may be from their DMs."""
    if not visible:
        return visit.tell("There are no jobs that you can see. To make one, tell me: “every weekday at 9, …”.")
    more = [f"- and {len(visible) - MOST_LISTED} more"] if len(visible) > MOST_LISTED else []
    return visit.whisper("\n".join([*(_line(visit, job) for job in visible[:MOST_LISTED]), *more, "", _USAGE]))


def _line(visit: Visit, job: Job) -> str:
    wanted, last = load_spec(job), runs.latest(visit.conn, [job_origin(job)], 1)
    when = "paused" if job.paused else f"next on {wanted.format_local(job.next_at)}" if job.next_at else "not again"
    owner = f", for {job.authors[0].name}" if job.authors else ""
    readable = _may_read(visit, job)
    work = f" “{one_line(words, 60)}”" if (words := wanted.prompt or wanted.post) and readable else ""
    state = f" Last run: {last[0].state}." if last else ""
    return f"- `{job.name}` " + escape_markdown(f"{wanted.in_words()}{owner}; {when}.{state}{work}")


def _history(visit: Visit, job: Job) -> str:
    # As in the API: whoever only manages a job from someone's DM learns how its runs ended, and not why.
    readable = _may_read(visit, job)

    def line(run: Run) -> str:
        took = f" in {format_duration(run.ended_at - run.created_at)}" if run.ended_at and run.asked else ""
        tries = f", after {run.asked} attempts" if run.asked > 1 and not run.workflows else ""
        why = f" {run.result}" if readable and run.state not in (RunState.DONE, RunState.WORKING) else ""
        return f"- {load_spec(job).format_local(run.created_at)}: {run.state}{took}{tries}.{why}".rstrip()

    lines = [line(run) for run in runs.latest(visit.conn, [job_origin(job)], MOST_RUNS)]
    return "\n".join([f"The last runs of `{job.name}`:", "", *lines]) if lines else f"`{job.name}` has not run yet."


def _may_read(visit: Visit, job: Job) -> bool:
    return visit.job_controls.may_read(job) or _posts_here(visit, job)


def _posts_here(visit: Visit, job: Job) -> bool:
    return load_spec(job).deliver_to in visit.prepared.places
