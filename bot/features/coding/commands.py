"""Commands for a session's kind, its worktree and its pull request."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TypeVar

from agent.matching.resources import ResourceGuard
from agent.permissions.policy import AllowVerdict, PolicyContext
from agent.tools.base import ToolError
from agent.util.formatting import code_block, escape_markdown, one_line, paragraphs
from bot.bridge import requests
from bot.bridge.visit import Visit
from bot.commands import choices
from bot.commands.session import idle_session
from bot.features.coding import pull_requests
from bot.features.coding.git_remote import GitRemote
from bot.features.coding.github_client import GitHubClient
from bot.features.coding.tools import OPEN_PULL_REQUEST, SHOW_CHANGES, left_out_note, worktree_tools
from bot.features.coding.worktree import Worktree
from storage.files.blobs import BlobStore
from storage.queries import sessions
from storage.records import InputMode, Session, SessionKind, StoredFile
from storage.schema.columns import new_id

T = TypeVar("T")
KINDS, DIFF_TAKES, REVIEW_TAKES = "|".join(SessionKind), "file|[0-9a-f]{12}", r"#?\w[\w./+@-]{0,200}"
MAX_INLINE_BYTES = 6000
MAX_NAMED_CHECKS = 5

_MEANINGS = {
    SessionKind.TASK: "I have all of my tools",
    SessionKind.REVIEW: "I can only read",
    SessionKind.CHAT: "I have no tools for the folder, and no shell",
}
PULL_REQUEST_PROMPT = f"Make a pull request: read the change with {SHOW_CHANGES}, write a title and a description of it, and call {OPEN_PULL_REQUEST}."
_REVIEW = (
    f"Review {{}}. {SHOW_CHANGES} gives the diff. Name what is wrong or risky, with files and lines, the worst first."
)
_OUTCOMES = {"success": "passed", "neutral": "passed", "skipped": "skipped", "pending": "pending"}


def kind(visit: Visit, argument: str) -> None:
    now = SessionKind(argument.lower()) if argument else visit.session.kind
    if not argument:
        visit.say(f"This session is a {now}: {_MEANINGS[now]}. `!kind {KINDS}` changes that.")
    elif session := choices.changeable_session(visit):
        choices.store(visit, session, kind=now)
        sessions.change_family(visit.conn, session.id, kind=now)
        visit.say(f"This session is now a {now}: {_MEANINGS[now]}.")


def diff(visit: Visit, argument: str) -> None:
    if not (session := _in_repository(visit)):
        return
    services, workdirs = visit.services, visit.services.workdirs
    policy_context = PolicyContext(
        [visit.person], visit.prepared.places, services.agent_registry.agent_for(session).name, project=session.project
    )
    policy, show = services.setup.gate.policy, worktree_tools(workdirs)[SHOW_CHANGES]
    make = partial(
        _diff,
        workdirs.upstream(session.project),
        services.blobs,
        policy.resource_guard(show, {}, policy_context),
        argument,
    )
    if not isinstance(policy.verdict(show, {}, policy_context), AllowVerdict):
        visit.say(f"The rules do not let you see the change unasked. They are those for `{SHOW_CHANGES}`.")
    elif not (worktree := workdirs.worktree(session)).exists:
        visit.say("Nothing has changed in this session.")
    elif made := _awaited(visit, partial(make, worktree)):
        visit.say(made[0])
        if file := made[1]:
            visit.post(escape_markdown(file.name), session.id, private=visit.slash, file=file)


def pull_request(visit: Visit, notes: str) -> None:
    if not (session := _in_repository(visit)):
        return
    if not visit.services.agent_registry.projects.configured[session.project].remote:
        visit.say(f"There is nowhere to push to. An operator can set `projects.{session.project}.github`.")
    elif session.kind is not SessionKind.TASK:
        visit.say(f"This session is a {session.kind}, which changes nothing. `!kind task` lets it.")
    elif not visit.services.workdirs.worktree(session).exists:
        visit.say("Nothing has changed in this session.")
    elif _has_tools(visit, session, SHOW_CHANGES, OPEN_PULL_REQUEST):
        requests.submit(visit, paragraphs(PULL_REQUEST_PROMPT, notes), InputMode.QUEUE)


def review(visit: Visit, argument: str) -> None:
    """In a session of its own, so that the reviewer has not heard the author's reasons."""
    if not (session := _in_repository(visit)) or not _has_tools(visit, session, SHOW_CHANGES):
        return None
    if visit.slash and not visit.binding:
        return visit.say(choices.IN_A_THREAD)
    if visit.binding and not idle_session(visit):
        return None
    workdirs, number = visit.services.workdirs, re.fullmatch(r"#?([0-9]+)", argument)
    name, what = workdirs.worktree(session).name, "the change in this worktree"
    if argument:
        ref = f"refs/pull/{number[1]}/head" if number else f"refs/heads/{argument}"
        what = f"pull request {number[1]}" if number else f"the branch {argument}"
        if not (name := _awaited(visit, partial(_fetch, workdirs.upstream(session.project), ref, what)) or ""):
            return None
    elif not workdirs.worktree(session).exists:
        return visit.say(
            "Nothing has changed in this session. `!review N` reviews a pull request, and `!review BRANCH` a branch."
        )
    back = " `!list` and `!switch N` go back." if visit.binding else ""
    kept = {"project": session.project, "choices": session.choices}
    sessions.change(visit.conn, visit.new_session().session_id, kind=SessionKind.REVIEW, worktree=name, **kept)
    visit.say(f"This is a new session, in which I can only read.{back}")
    return requests.submit(visit, _REVIEW.format(what), InputMode.PLAIN)


def status_lines(visit: Visit, session: Session) -> list[str]:
    projects = visit.services.agent_registry.projects
    if not projects.has_worktrees(session) or projects.refusal_reason(visit.conn, session.project, [visit.person]):
        return []
    if not (worktree := visit.services.workdirs.worktree(session)).exists:
        return []
    state, github = worktree.state, projects.configured[session.project].github
    lines = [f"**Branch:** `{worktree.branch}`, {f'pushed as `{state.pushed[:12]}`' if state.pushed else 'not pushed'}"]
    if github and (state.pushed or state.sending):
        lines += visit.awaited(partial(_pull_lines, GitHubClient(github), worktree.branch))
    return lines


def _in_repository(visit: Visit) -> Session | None:
    session, projects = visit.session, visit.services.agent_registry.projects
    if refusal := projects.refusal_reason(visit.conn, session.project, [visit.person]):
        visit.say(f"I did nothing, because {escape_markdown(refusal)}.")
    elif not projects.has_worktrees(session):
        visit.say("This session has no worktree: that takes a project that is a git repository. `!project` lists them.")
    else:
        return session
    return None


def _has_tools(visit: Visit, session: Session, *names: str) -> bool:
    agent = visit.services.agent_registry.agent_for(session)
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
        visit.say(f"⚠️ {escape_markdown(str(made))}")
        return None
    return made


async def _diff(
    upstream: GitRemote, blobs: BlobStore, guard: ResourceGuard, asked: str, worktree: Worktree
) -> tuple[str, StoredFile | None]:
    await worktree.open(upstream)
    async with worktree.lock():
        await pull_requests.resolve_interrupted_push(worktree, upstream)
        state, named = worktree.state, asked.lower() not in ("", "file")
        change, left_out = (worktree.load_change(asked.lower()), ()) if named else await worktree.snapshot(guard)
        if not change:
            raise ToolError("No change has that id.")
        old = change.parent if named else state.base
        tree, unshown = await worktree.readable_tree(old, change.tree, guard)
        files, patch = await worktree.diffstat(old, tree), await worktree.patch(old, tree)
    note = left_out_note([*left_out, *unshown], guard, "Ask me to show such a file.")
    pushed = (
        "not pushed" if not state.pushed else "all pushed" if change.tree == state.pushed_tree else "not all pushed"
    )
    lead = (
        f"Change `{change.id}`:" if named else f"`{worktree.branch}` against {escape_markdown(state.target)}, {pushed}:"
    )
    if not patch:
        return paragraphs(f"{lead} no {'other ' * bool(note)}file differs.", note), None
    text = patch.decode(errors="replace")
    plain = len(patch) <= MAX_INLINE_BYTES and "\ufffd" not in text and "\nGIT binary patch\n" not in text
    if plain and not asked:
        return paragraphs(lead, code_block(text.removesuffix("\n"), "diff"), note), None
    file = StoredFile(f"{change.id}.patch", "text/x-diff", len(patch), await asyncio.to_thread(blobs.put, patch))
    return paragraphs(lead, code_block(files), note), file


async def _fetch(upstream: GitRemote, ref: str, what: str) -> str:
    """The name of a new worktree that has it."""
    if not await upstream.resolve_ref(ref):
        raise ToolError(
            f"I can't find {what} in the project's {'remote' if upstream.settings.remote else 'repository'}."
        )
    worktree = Worktree(upstream.home, new_id())
    await worktree.open(upstream, ref)
    return worktree.name


async def _pull_lines(github: GitHubClient, branch: str) -> list[str]:
    try:
        if not (listed := await github.find_pull(branch)):
            return ["**Pull request:** none"]
        pull = await github.get_pull(listed.number)  # Only this tells of conflicts.
    except ToolError as error:
        return [f"**Pull request:** not known. {escape_markdown(str(error))}"]
    conflicts = ", with conflicts" if pull.mergeable is False and pull.state == "open" else ""
    checks, reviews = await asyncio.gather(_checks(github, pull.head.sha), _reviews(github, pull.number))
    return [
        f"**Pull request:** {escape_markdown(one_line(pull.html_url, 300))} is {escape_markdown(pull.status)}{conflicts}",
        f"**Checks:** {checks}",
        f"**Reviews:** {reviews}",
    ]


async def _checks(github: GitHubClient, commit: str) -> str:
    try:
        checks = await github.get_checks(commit)
    except ToolError as error:
        return f"not known. {escape_markdown(str(error))}"
    shown = _grouped((name, _OUTCOMES.get(outcome, "failed")) for name, outcome in checks.outcomes)
    if not checks.unread:
        return shown
    if checks.from_actions and len(checks.unread) == 1:
        return f"{shown}. The token can't read check runs, so this covers only Actions runs and commit statuses."
    refusals = escape_markdown(" ".join(dict.fromkeys(checks.unread.values())))
    return f"{shown if checks.outcomes else 'not known'}. I could not read {', '.join(checks.unread)}. {refusals}"


async def _reviews(github: GitHubClient, number: int) -> str:
    try:
        verdicts = await github.get_reviews(number)
    except ToolError as error:
        return f"not known. {escape_markdown(str(error))}"
    return _grouped((who, said.lower().replace("_", " ")) for who, said in verdicts.items())


def _grouped(named: Iterable[tuple[str, str]]) -> str:
    """Whoever can open a pull request can name a check, so each name stands in a code span."""
    groups = defaultdict(list)
    for name, outcome in named:
        groups[outcome].append(f"`{one_line(name.replace('`', ' '), 60)}`")
    told = []
    for outcome, names in sorted(groups.items()):
        shown = [*names[:MAX_NAMED_CHECKS], "…"] if len(names) > MAX_NAMED_CHECKS else names
        told.append(f"{len(names)} {escape_markdown(outcome)} ({', '.join(shown)})")
    return "; ".join(told) or "none"
