"""The tools `show_changes` and `open_pull_request`."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from agent.matching.resources import GuardedResource, ResourceGuard, ResourceUse
from agent.projects.settings import ProjectSettings
from agent.projects.workdir_manager import WorkdirManager
from agent.sandbox import git
from agent.tools.base import ApprovalReason, Caller, CallPreview, Tool, ToolError, TransactionContext
from agent.tools.decorator import tool
from agent.util.formatting import code_block, escape_markdown, one_line, paragraphs
from bot.features.coding import pull_requests
from bot.features.coding.worktree import Worktree, WorktreeChange
from bot.features.coding.worktree_manager import WorktreeManager

SHOW_CHANGES = "show_changes"
OPEN_PULL_REQUEST = "open_pull_request"
MAX_NAMED_FILES = 20


def show_changes_tool(workdirs: WorkdirManager, worktrees: WorktreeManager) -> Tool:
    """Build `show_changes`, for the projects that have worktrees."""

    def included_files(context: TransactionContext, include: Sequence[str]) -> list[GuardedResource]:
        return [resource for path in include for resource in workdirs.locate(context).resources(path)]

    @tool(
        read_only=True,
        in_project=True,
        projects={name for name, project in worktrees.projects.configured.items() if project.worktrees},
        timeout=git.TIMEOUT_SECONDS,
        prepare=workdirs.prepare_worktree,
        opens=included_files,
    )
    async def show_changes(
        caller: Caller,
        include: Annotated[
            tuple[str, ...], Field(description="Files that were left out, to ask for.", max_length=50)
        ] = (),
    ) -> str:
        """Show how your worktree differs from the default branch: the change that you have made, or are to review."""
        await workdirs.open_for_call(caller)
        worktree = worktrees.for_session(caller.session)
        async with worktree.lock():
            await pull_requests.resolve_interrupted_push(worktree, worktrees.remote_of(caller.session.project))
            change, left_out = await worktree.snapshot(caller.guard)
            state = worktree.state
            tree, unreadable = await worktree.readable_tree(state.base, change.tree, caller.guard)
            diffstat = await worktree.diffstat(state.base, tree)
            diff = await worktree.diff(state.base, tree)
        note = left_out_note([*left_out, *unreadable], caller.guard, "Name a file in `include` to ask for approval.")
        since = f" Since the last push:\n{change.files or 'nothing'}" if state.pushed else ""
        return paragraphs(f"The change has the id {change.id}.{since}", note, diffstat or "No file differs.", diff)

    return show_changes


def open_pull_request_tool(workdirs: WorkdirManager, worktrees: WorktreeManager) -> Tool:
    """Build `open_pull_request`, for the projects that have a remote. Every call needs a person's approval."""
    projects = worktrees.projects.configured

    def preview(context: TransactionContext, change: str, title: str, description: str) -> CallPreview:
        session = context.writer.session
        worktree = worktrees.for_session(session)
        loaded = _load_change(worktree, change)
        is_pushed = pull_requests.is_pushed(worktree, loaded)
        effect = _describe_effect(worktree, projects[session.project], is_pushed=is_pushed)
        text = paragraphs(effect, code_block(paragraphs(title, description)))
        if not is_pushed:
            text = paragraphs(text, code_block(loaded.files), _diff_for_prompt(loaded, context.guard))
        return CallPreview(text, ("change", "title", "description"), effect)

    def caution(context: TransactionContext, **_: str) -> ApprovalReason:
        return ApprovalReason("This publishes the change, which can't be taken back.")

    def published_files(context: TransactionContext, change: str, **_: str) -> list[GuardedResource]:
        """Have the change's files judged again, since the rules or the turn's authors may have changed."""
        paths = _load_change(worktrees.for_session(context.writer.session), change).paths
        return [GuardedResource(use, path) for path in paths for use in (ResourceUse.READ, ResourceUse.WRITE)]

    @tool(
        read_only=False,
        in_project=True,
        projects={name for name, project in projects.items() if project.worktrees and project.remote},
        timeout=git.TIMEOUT_SECONDS,
        preview=preview,
        caution=caution,
        opens=published_files,
    )
    async def open_pull_request(
        caller: Caller,
        change: Annotated[str, Field(description=f"The id that {SHOW_CHANGES} gave after your last edit.")],
        title: Annotated[str, Field(max_length=200, pattern=r"^[^\s\x00][^\r\n\x00]*$")],
        description: Annotated[str, Field(max_length=20_000, pattern=r"^[^\x00]*$")],
    ) -> str:
        """Push a change as one commit, and open its pull request or add to the open one."""
        await workdirs.open_for_call(caller)
        worktree = worktrees.for_session(caller.session)
        remote = worktrees.remote_of(caller.session.project)
        loaded = _load_change(worktree, change)
        async with worktree.lock():
            return await pull_requests.publish(worktree, remote, loaded, title, description)

    return open_pull_request


def left_out_note(paths: Sequence[str], guard: ResourceGuard, how_to_ask: str) -> str:
    """Return a note on the changed files that a diff leaves out. A file that a rule denies is counted, not named."""
    denied = {
        path
        for path in paths
        for use in (ResourceUse.READ, ResourceUse.WRITE)
        for hold in guard.holds_on(GuardedResource(use, path))
        if hold.denies
    }
    askable = sorted(set(paths) - denied)[:MAX_NAMED_FILES]
    names = ", ".join(f"`{one_line(path.replace('`', ' '), 200)}`" for path in askable)
    return paragraphs(
        f"Left out, because they need an approval: {names}. {how_to_ask}" if names else "",
        f"Changed files that are left out because the rules deny them: {len(denied)}." if denied else "",
    )


def _load_change(worktree: Worktree, change_id: str) -> WorktreeChange:
    change = worktree.load_change(change_id)
    if not change:
        raise ToolError(f"No change has that id. {SHOW_CHANGES} gives it.")
    return change


def _describe_effect(worktree: Worktree, project: ProjectSettings, *, is_pushed: bool) -> str:
    """Say what `open_pull_request` would do. Raises `ToolError` if there is nothing left to do."""
    state = worktree.state
    if is_pushed and (state.pull or not project.github):
        raise ToolError("That change is pushed already, and there is nothing else to do.")
    branch = f"`{worktree.branch}` of {escape_markdown(project.remote or '')}"
    push = f"Pushes nothing, since {branch} has the change." if is_pushed else f"Pushes one commit to {branch}."
    if not project.github:
        return push
    if state.pull:
        return f"{push} It joins pull request {state.pull}."
    repository = escape_markdown(project.github.repository)
    return f"{push} Opens a pull request into {escape_markdown(state.target)} of {repository}."


def _diff_for_prompt(change: WorktreeChange, guard: ResourceGuard) -> str:
    if any(guard.holds_on(GuardedResource(ResourceUse.READ, path)) for path in change.paths):
        return f"It has a restricted file, so it is not shown here. `!diff {change.id}` posts the other files."
    if not change.diff:
        return f"It is too long to show here. `!diff {change.id}` posts it."
    return code_block(change.diff, "diff")
