"""The tools `show_changes` and `open_pull_request`."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from agent.matching.resources import Resource, ResourceGuard, ResourceUse
from agent.projects.workdir_manager import WorkdirManager
from agent.sandbox import git
from agent.tools.base import ApprovalRequired, Caller, CallPreview, Tool, ToolError, TransactionContext
from agent.tools.decorator import tool
from agent.util.formatting import code_block, escape_markdown, one_line, paragraphs
from bot.features.coding import pull_requests
from bot.features.coding.worktree import Worktree, WorktreeChange
from storage.records import Session

SHOW_CHANGES = "show_changes"
OPEN_PULL_REQUEST = "open_pull_request"
MAX_NAMED_FILES = 20


def left_out_note(paths: Sequence[str], guard: ResourceGuard, how_to_ask: str) -> str:
    """Says which changed files a diff leaves out. A file that a rule denies is counted, and not named."""
    denied = {
        path
        for path in paths
        for use in (ResourceUse.READ, ResourceUse.WRITE)
        for each in guard.holds_on(Resource(use, path))
        if each.denies
    }
    named = ", ".join(
        f"`{one_line(path.replace('`', ' '), 200)}`" for path in sorted(set(paths) - denied)[:MAX_NAMED_FILES]
    )
    return paragraphs(
        f"Left out, because they need an approval: {named}. {how_to_ask}" if named else "",
        f"Changed files that are left out because the rules deny them: {len(denied)}." if denied else "",
    )


def worktree_tools(workdirs: WorkdirManager) -> dict[str, Tool]:
    repositories = {name: each for name, each in workdirs.projects.configured.items() if each.worktrees}
    with_remote = {name for name, each in repositories.items() if each.remote}

    def shown(session: Session, key: str) -> tuple[Worktree, WorktreeChange]:
        worktree = workdirs.worktree(session)
        if not (change := worktree.load_change(key)):
            raise ToolError(f"No change has that id. {SHOW_CHANGES} gives it.")
        return worktree, change

    def preview(context: TransactionContext, change: str, title: str, description: str) -> CallPreview:
        session = context.writer.session
        (worktree, found), settings = shown(session, change), repositories[session.project]
        state, where = worktree.state, f"`{worktree.branch}` of {escape_markdown(settings.remote or '')}"
        pushed, github = pull_requests.is_pushed(worktree, found), settings.github
        if pushed and (state.pull or not github):
            raise ToolError("That change is pushed already, and there is nothing else to do.")
        does = f"Pushes nothing, since {where} has the change." if pushed else f"Pushes one commit to {where}."
        if github and state.pull:
            does += f" It joins pull request {state.pull}."
        elif github:
            does += (
                f" Opens a pull request into {escape_markdown(state.target)} of {escape_markdown(github.repository)}."
            )
        diff = (
            code_block(found.diff, "diff") if found.diff else f"It is too long to show here. `!diff {change}` posts it."
        )
        if any(context.guard.holds_on(Resource(ResourceUse.READ, path)) for path in found.paths):
            diff = f"It has a restricted file, so it is not shown here. `!diff {change}` posts the other files."
        contents = () if pushed else (code_block(found.files), diff)
        text = paragraphs(does, code_block(paragraphs(title, description)), *contents)
        return CallPreview(text, ("change", "title", "description"), does)

    def caution(context: TransactionContext, **_: str) -> ApprovalRequired:
        return ApprovalRequired("This publishes the change, which can't be taken back.")

    def included(context: TransactionContext, include: Sequence[str]) -> list[Resource]:
        return [each for path in include for each in workdirs.locate(context).resources(path)]

    def published(context: TransactionContext, change: str, **_: str) -> list[Resource]:
        """The change's files are judged again, since the rules or the turn's authors may have changed."""
        paths = shown(context.writer.session, change)[1].paths
        return [Resource(use, path) for path in paths for use in (ResourceUse.READ, ResourceUse.WRITE)]

    @tool(
        read_only=True,
        in_project=True,
        projects=repositories,
        timeout=git.TIMEOUT_SECONDS,
        prepare=workdirs.prepare_worktree,
        opens=included,
    )
    async def show_changes(
        caller: Caller,
        include: Annotated[
            tuple[str, ...], Field(description="Files that were left out, to ask for.", max_length=50)
        ] = (),
    ) -> str:
        """Show how your worktree differs from the default branch: the change that you have made, or are to review."""
        await workdirs.open_for_call(caller)
        async with (worktree := workdirs.worktree(caller.session)).lock():
            await pull_requests.resolve_interrupted_push(worktree, workdirs.upstream(caller.session.project))
            (change, left_out), state = await worktree.snapshot(caller.guard), worktree.state
            tree, unshown = await worktree.readable_tree(state.base, change.tree, caller.guard)
            files, diff = await worktree.diffstat(state.base, tree), await worktree.diff(state.base, tree)
        note = left_out_note([*left_out, *unshown], caller.guard, "Name a file in `include` to ask for approval.")
        since = f" Since the last push:\n{change.files or 'nothing'}" if state.pushed else ""
        return paragraphs(f"The change has the id {change.id}.{since}", note, files or "No file differs.", diff)

    @tool(
        read_only=False,
        in_project=True,
        projects=with_remote,
        timeout=git.TIMEOUT_SECONDS,
        preview=preview,
        caution=caution,
        opens=published,
    )
    async def open_pull_request(
        caller: Caller,
        change: Annotated[str, Field(description=f"The id that {SHOW_CHANGES} gave after your last edit.")],
        title: Annotated[str, Field(max_length=200, pattern=r"^[^\s\x00][^\r\n\x00]*$")],
        description: Annotated[str, Field(max_length=20_000, pattern=r"^[^\x00]*$")],
    ) -> str:
        """Push a change as one commit, and open its pull request or add to the open one."""
        await workdirs.open_for_call(caller)
        worktree, found = shown(caller.session, change)
        async with worktree.lock():
            return await pull_requests.publish(
                worktree, workdirs.upstream(caller.session.project), found, title, description
            )

    return {SHOW_CHANGES: show_changes, OPEN_PULL_REQUEST: open_pull_request}
