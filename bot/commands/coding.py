"""Commands for a session's kind, its worktree and its pull request."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TypeVar

from agent.permissions.resources import Guard
from agent.permissions.rules import Allow, Scene
from agent.tools.contract import ToolError
from agent.wording import escape, fenced, one_line, paragraphs
from agent.worktrees import pushing
from agent.worktrees.github import GitHub
from agent.worktrees.tools import OPEN, SHOW, left_out_note, worktree_tools
from agent.worktrees.upstream import Upstream
from agent.worktrees.worktree import Worktree
from bot.bridge import requests
from bot.bridge.visit import Visit
from bot.commands import choices
from bot.commands.session import idle_session
from storage import sessions
from storage.blobs import Blobs
from storage.columns import new_id
from storage.records import File, Kind, Mode, Session

T = TypeVar("T")
KINDS, DIFF_TAKES, REVIEW_TAKES = "|".join(Kind), "file|[0-9a-f]{12}", r"#?\w[\w./+@-]{0,200}"
MAX_INLINE_BYTES = 6000
MOST_NAMED = 5

_MEANINGS = {
    Kind.TASK: "I have all of my tools",
    Kind.REVIEW: "I can only read",
    Kind.CHAT: "I have no tools for the folder, and no shell",
}
MAKE_PR = f"Make a pull request: read the change with {SHOW}, write a title and a description of it, and call {OPEN}."
_REVIEW = f"Review {{}}. {SHOW} gives the diff. Name what is wrong or risky, with files and lines, the worst first."
_OUTCOMES = {"success": "passed", "neutral": "passed", "skipped": "skipped", "pending": "pending"}


def kind(visit: Visit, argument: str) -> None:
    now = Kind(argument.lower()) if argument else visit.session.kind
    if not argument:
        visit.say(f"This session is a {now}: {_MEANINGS[now]}. `!kind {KINDS}` changes that.")
    elif session := choices.changeable_session(visit):
        choices.store(visit, session, kind=now)
        sessions.change_family(visit.conn, session.id, kind=now)
        visit.say(f"This session is now a {now}: {_MEANINGS[now]}.")


def diff(visit: Visit, argument: str) -> None:
    if not (session := _in_repository(visit)):
        return
    services, benches = visit.services, visit.services.benches
    scene = Scene([visit.person], visit.prepared.places, services.roster.of(session).name, project=session.project)
    policy, show = services.setup.gate.policy, worktree_tools(benches)[SHOW]
    make = partial(_diff, benches.upstream(session.project), services.blobs, policy.guard(show, {}, scene), argument)
    if not isinstance(policy.verdict(show, {}, scene), Allow):
        visit.say(f"The rules do not let you see the change unasked. They are those for `{SHOW}`.")
    elif not (worktree := benches.worktree(session)).begun:
        visit.say("Nothing has changed in this session.")
    elif made := _awaited(visit, partial(make, worktree)):
        visit.say(made[0])
        if file := made[1]:
            visit.post(escape(file.name), session.id, private=visit.slash, file=file)


def pull_request(visit: Visit, notes: str) -> None:
    if not (session := _in_repository(visit)):
        return
    if not visit.services.roster.projects.configured[session.project].remote:
        visit.say(f"There is nowhere to push to. An operator can set `projects.{session.project}.github`.")
    elif session.kind is not Kind.TASK:
        visit.say(f"This session is a {session.kind}, which changes nothing. `!kind task` lets it.")
    elif not visit.services.benches.worktree(session).begun:
        visit.say("Nothing has changed in this session.")
    elif _has_tools(visit, session, SHOW, OPEN):
        requests.submit(visit, paragraphs(MAKE_PR, notes), Mode.QUEUE)


def review(visit: Visit, argument: str) -> None:
    """In a session of its own, so that the reviewer has not heard the author's reasons."""
    if not (session := _in_repository(visit)) or not _has_tools(visit, session, SHOW):
        return None
    if visit.slash and not visit.binding:
        return visit.say(choices.IN_A_THREAD)
    if visit.binding and not idle_session(visit):
        return None
    benches, number = visit.services.benches, re.fullmatch(r"#?([0-9]+)", argument)
    name, what = benches.worktree(session).name, "the change in this worktree"
    if argument:
        ref = f"refs/pull/{number[1]}/head" if number else f"refs/heads/{argument}"
        what = f"pull request {number[1]}" if number else f"the branch {argument}"
        if not (name := _awaited(visit, partial(_fetch, benches.upstream(session.project), ref, what)) or ""):
            return None
    elif not benches.worktree(session).begun:
        return visit.say(
            "Nothing has changed in this session. `!review N` reviews a pull request, and `!review BRANCH` a branch."
        )
    back = " `!list` and `!switch N` go back." if visit.binding else ""
    kept = {"project": session.project, "choices": session.choices}
    sessions.change(visit.conn, visit.new_session().session_id, kind=Kind.REVIEW, worktree=name, **kept)
    visit.say(f"This is a new session, in which I can only read.{back}")
    return requests.submit(visit, _REVIEW.format(what), Mode.PLAIN)


def status_lines(visit: Visit, session: Session) -> list[str]:
    projects = visit.services.roster.projects
    if not projects.has_worktrees(session) or projects.refusal(visit.conn, session.project, [visit.person]):
        return []
    if not (worktree := visit.services.benches.worktree(session)).begun:
        return []
    state, github = worktree.state, projects.configured[session.project].github
    lines = [f"**Branch:** `{worktree.branch}`, {f'pushed as `{state.pushed[:12]}`' if state.pushed else 'not pushed'}"]
    if github and (state.pushed or state.sending):
        lines += visit.awaited(partial(_pull_lines, GitHub(github), worktree.branch))
    return lines


def _in_repository(visit: Visit) -> Session | None:
    session, projects = visit.session, visit.services.roster.projects
    if refusal := projects.refusal(visit.conn, session.project, [visit.person]):
        visit.say(f"I did nothing, because {escape(refusal)}.")
    elif not projects.has_worktrees(session):
        visit.say("This session has no worktree: that takes a project that is a git repository. `!project` lists them.")
    else:
        return session
    return None


def _has_tools(visit: Visit, session: Session, *names: str) -> bool:
    agent = visit.services.roster.of(session)
    if lacking := next((name for name in names if not agent.toolbox.is_on(name, agent.choices.tools)), None):
        visit.say(f"That takes the tool `{lacking}`, which this session does not have. `!tools` shows what it has.")
    return not lacking


def _awaited(visit: Visit, work: Callable[[], Awaitable[T]]) -> T | None:
    """None if it has failed, and then the person is told."""

    async def tried() -> T | ToolError:
        try:
            return await work()
        except ToolError as error:
            return error

    if isinstance(made := visit.awaited(tried), ToolError):
        visit.say(f"⚠️ {escape(str(made))}")
        return None
    return made


async def _diff(
    upstream: Upstream, blobs: Blobs, guard: Guard, asked: str, worktree: Worktree
) -> tuple[str, File | None]:
    await worktree.open(upstream)
    async with worktree.held():
        await pushing.catch_up(worktree, upstream)
        state, named = worktree.state, asked.lower() not in ("", "file")
        change, left_out = (worktree.change(asked.lower()), ()) if named else await worktree.snapshot(guard)
        if not change:
            raise ToolError("No change has that id.")
        old = change.parent if named else state.base
        tree, unshown = await worktree.readable(old, change.tree, guard)
        files, patch = await worktree.files(old, tree), await worktree.patch(old, tree)
    note = left_out_note([*left_out, *unshown], guard, "Ask me to show such a file.")
    pushed = (
        "not pushed" if not state.pushed else "all pushed" if change.tree == state.pushed_tree else "not all pushed"
    )
    lead = f"Change `{change.id}`:" if named else f"`{worktree.branch}` against {escape(state.target)}, {pushed}:"
    if not patch:
        return paragraphs(f"{lead} no {'other ' * bool(note)}file differs.", note), None
    text = patch.decode(errors="replace")
    plain = len(patch) <= MAX_INLINE_BYTES and "\ufffd" not in text and "\nGIT binary patch\n" not in text
    if plain and not asked:
        return paragraphs(lead, fenced(text.removesuffix("\n"), "diff"), note), None
    file = File(f"{change.id}.patch", "text/x-diff", len(patch), await asyncio.to_thread(blobs.put, patch))
    return paragraphs(lead, fenced(files), note), file


async def _fetch(upstream: Upstream, ref: str, what: str) -> str:
    """The name of a new worktree that has it."""
    if not await upstream.commit_of(ref):
        raise ToolError(
            f"I can't find {what} in the project's {'remote' if upstream.settings.remote else 'repository'}."
        )
    worktree = Worktree(upstream.home, new_id())
    await worktree.open(upstream, ref)
    return worktree.name


async def _pull_lines(github: GitHub, branch: str) -> list[str]:
    try:
        if not (listed := await github.pull_of(branch)):
            return ["**Pull request:** none"]
        pull = await github.pull(listed.number)  # Only this tells of conflicts.
    except ToolError as error:
        return [f"**Pull request:** not known. {escape(str(error))}"]
    conflicts = ", with conflicts" if pull.mergeable is False and pull.state == "open" else ""
    checks, reviews = await asyncio.gather(_checks(github, pull.head.sha), _reviews(github, pull.number))
    return [
        f"**Pull request:** {escape(one_line(pull.html_url, 300))} is {escape(pull.standing)}{conflicts}",
        f"**Checks:** {checks}",
        f"**Reviews:** {reviews}",
    ]


async def _checks(github: GitHub, commit: str) -> str:
    try:
        checks = await github.checks(commit)
    except ToolError as error:
        return f"not known. {escape(str(error))}"
    shown = _grouped((name, _OUTCOMES.get(outcome, "failed")) for name, outcome in checks.outcomes)
    if not checks.unread:
        return shown
    if checks.from_actions and len(checks.unread) == 1:
        return f"{shown}. The token can't read check runs, so this covers only Actions runs and commit statuses."
    refusals = escape(" ".join(dict.fromkeys(checks.unread.values())))
    return f"{shown if checks.outcomes else 'not known'}. I could not read {', '.join(checks.unread)}. {refusals}"


async def _reviews(github: GitHub, number: int) -> str:
    try:
        verdicts = await github.verdicts(number)
    except ToolError as error:
        return f"not known. {escape(str(error))}"
    return _grouped((who, said.lower().replace("_", " ")) for who, said in verdicts.items())


def _grouped(named: Iterable[tuple[str, str]]) -> str:
    """Whoever can open a pull request can name a check, so each name stands in a code span."""
    groups = defaultdict(list)
    for name, outcome in named:
        groups[outcome].append(f"`{one_line(name.replace('`', ' '), 60)}`")
    told = []
    for outcome, names in sorted(groups.items()):
        shown = [*names[:MOST_NAMED], "…"] if len(names) > MOST_NAMED else names
        told.append(f"{len(names)} {escape(outcome)} ({', '.join(shown)})")
    return "; ".join(told) or "none"
