"""The lines of `!status` about a session's branch and its pull request."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sqlalchemy import Connection

from agent.tools.base import ToolError
from agent.util.formatting import escape_markdown, one_line
from bot.features.coding.github_client import GitHubClient
from bot.features.coding.worktree import Worktree
from bot.features.coding.worktree_manager import WorktreeManager
from bot.runtime.message_context import CommandPrepareContext, MessageContext
from storage.records import Person, Session

MAX_NAMED = 5
"""How many checks or reviewers are named for each outcome."""
_CHECK_OUTCOMES = {"success": "passed", "neutral": "passed", "skipped": "skipped", "pending": "pending"}


@dataclass(frozen=True)
class BranchStatusSection:
    """Describes the session's branch and, if the branch has been pushed to GitHub, its pull request."""

    worktrees: WorktreeManager

    def branch_lines(self, ctx: MessageContext) -> Iterator[str]:
        worktree = self._visible_worktree(ctx.conn, ctx.person, ctx.sessions.current()) if ctx.binding else None
        if worktree:
            commit = worktree.state.pushed
            pushed = f"pushed as `{commit[:12]}`" if commit else "not pushed"
            yield f"**Branch:** `{worktree.branch}`, {pushed}"

    async def fetch_pull_request_lines(self, ctx: CommandPrepareContext) -> list[str]:
        worktree = await ctx.db.read(self._visible_worktree, ctx.person, ctx.session) if ctx.binding else None
        if not worktree:
            return []
        state = worktree.state
        github = self.worktrees.projects.configured[ctx.session.project].github
        if not (github and (state.pushed or state.sending)):
            return []
        return await _describe_pull_request(GitHubClient(github), worktree.branch)

    def _visible_worktree(self, conn: Connection, person: Person, session: Session) -> Worktree | None:
        """Return the session's worktree, if it has begun one and the person may work in its project."""
        projects = self.worktrees.projects
        if not projects.has_worktrees(session) or projects.refusal_reason(conn, session.project, [person]):
            return None
        worktree = self.worktrees.for_session(session)
        return worktree if worktree.exists else None


async def _describe_pull_request(github: GitHubClient, branch: str) -> list[str]:
    try:
        listed = await github.find_pull(branch)
        if not listed:
            return ["**Pull request:** none"]
        pull = await github.get_pull(listed.number)  # Only this second request tells of conflicts.
    except ToolError as error:
        return [f"**Pull request:** not known. {escape_markdown(str(error))}"]
    conflicts = ", with conflicts" if pull.mergeable is False and pull.state == "open" else ""
    checks, reviews = await asyncio.gather(
        _describe_checks(github, pull.head.sha), _describe_reviews(github, pull.number)
    )
    return [
        f"**Pull request:** {escape_markdown(one_line(pull.html_url, 300))} "
        f"is {escape_markdown(pull.status)}{conflicts}",
        f"**Checks:** {checks}",
        f"**Reviews:** {reviews}",
    ]


async def _describe_checks(github: GitHubClient, commit: str) -> str:
    try:
        checks = await github.get_checks(commit)
    except ToolError as error:
        return f"not known. {escape_markdown(str(error))}"
    summary = _group_by_outcome((name, _CHECK_OUTCOMES.get(outcome, "failed")) for name, outcome in checks.outcomes)
    if not checks.unread:
        return summary
    if checks.from_actions and len(checks.unread) == 1:
        return f"{summary}. The token can't read check runs, so this covers only Actions runs and commit statuses."
    refusals = escape_markdown(" ".join(dict.fromkeys(checks.unread.values())))
    return f"{summary if checks.outcomes else 'not known'}. I could not read {', '.join(checks.unread)}. {refusals}"


async def _describe_reviews(github: GitHubClient, number: int) -> str:
    try:
        verdicts = await github.get_reviews(number)
    except ToolError as error:
        return f"not known. {escape_markdown(str(error))}"
    return _group_by_outcome((reviewer, verdict.lower().replace("_", " ")) for reviewer, verdict in verdicts.items())


def _group_by_outcome(outcomes: Iterable[tuple[str, str]]) -> str:
    """Count the names for each outcome. Anyone who opens a pull request can name a check, so names go in code spans."""
    names_by_outcome = defaultdict(list)
    for name, outcome in outcomes:
        names_by_outcome[outcome].append(f"`{one_line(name.replace('`', ' '), 60)}`")
    groups = []
    for outcome, names in sorted(names_by_outcome.items()):
        shown = [*names[:MAX_NAMED], "…"] if len(names) > MAX_NAMED else names
        groups.append(f"{len(names)} {escape_markdown(outcome)} ({', '.join(shown)})")
    return "; ".join(groups) or "none"
