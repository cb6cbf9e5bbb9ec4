"""The tools `show_changes` and `open_pull_request`."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from agent.permissions.resources import Guard, Resource, Use
from agent.projects.benches import Benches
from agent.tools.contract import Caller, Caution, Desk, Preview, Tool, ToolError
from agent.tools.function import tool
from agent.wording import escape, fenced, one_line, paragraphs
from agent.worktrees import git, pushing
from agent.worktrees.worktree import Change, Worktree
from storage.records import Session

SHOW = "show_changes"
OPEN = "open_pull_request"
MOST_NAMED = 20


def left_out_note(paths: Sequence[str], guard: Guard, how_to_ask: str) -> str:
    """Says which changed files a diff leaves out. A file that a rule denies is counted, and not named."""
    denied = {
        path
        for path in paths
        for use in (Use.READ, Use.WRITE)
        for each in guard.holds(Resource(use, path))
        if each.denies
    }
    named = ", ".join(f"`{one_line(path.replace('`', ' '), 200)}`" for path in sorted(set(paths) - denied)[:MOST_NAMED])
    return paragraphs(
        f"Left out, because they need an approval: {named}. {how_to_ask}" if named else "",
        f"Changed files that are left out because the rules deny them: {len(denied)}." if denied else "",
    )


def worktree_tools(benches: Benches) -> dict[str, Tool]:
    repositories = {name: each for name, each in benches.projects.configured.items() if each.worktrees}
    with_remote = {name for name, each in repositories.items() if each.remote}

    def shown(session: Session, key: str) -> tuple[Worktree, Change]:
        worktree = benches.worktree(session)
        if not (change := worktree.change(key)):
            raise ToolError(f"No change has that id. {SHOW} gives it.")
        return worktree, change

    def preview(desk: Desk, change: str, title: str, description: str) -> Preview:
        session = desk.outlet.session
        (worktree, found), settings = shown(session, change), repositories[session.project]
        state, where = worktree.state, f"`{worktree.branch}` of {escape(settings.remote or '')}"
        pushed, github = pushing.is_pushed(worktree, found), settings.github
        if pushed and (state.pull or not github):
            raise ToolError("That change is pushed already, and there is nothing else to do.")
        does = f"Pushes nothing, since {where} has the change." if pushed else f"Pushes one commit to {where}."
        if github and state.pull:
            does += f" It joins pull request {state.pull}."
        elif github:
            does += f" Opens a pull request into {escape(state.target)} of {escape(github.repository)}."
        diff = fenced(found.diff, "diff") if found.diff else f"It is too long to show here. `!diff {change}` posts it."
        if any(desk.guard.holds(Resource(Use.READ, path)) for path in found.paths):
            diff = f"It has a restricted file, so it is not shown here. `!diff {change}` posts the other files."
        contents = () if pushed else (fenced(found.files), diff)
        text = paragraphs(does, fenced(paragraphs(title, description)), *contents)
        return Preview(text, ("change", "title", "description"), does)

    def caution(desk: Desk, **_: str) -> Caution:
        return Caution("This publishes the change, which can't be taken back.")

    def included(desk: Desk, include: Sequence[str]) -> list[Resource]:
        return [each for path in include for each in benches.located(desk).resources(path)]

    def published(desk: Desk, change: str, **_: str) -> list[Resource]:
        """The change's files are judged again, since the rules or the turn's authors may have changed."""
        paths = shown(desk.outlet.session, change)[1].paths
        return [Resource(use, path) for path in paths for use in (Use.READ, Use.WRITE)]

    @tool(
        read_only=True,
        in_project=True,
        projects=repositories,
        timeout=git.SECONDS,
        prepare=benches.prepare,
        opens=included,
    )
    async def show_changes(
        caller: Caller,
        include: Annotated[
            tuple[str, ...], Field(description="Files that were left out, to ask for.", max_length=50)
        ] = (),
    ) -> str:
        """Show how your worktree differs from the default branch: the change that you have made, or are to review."""
        await benches.of(caller)
        async with (worktree := benches.worktree(caller.session)).held():
            await pushing.catch_up(worktree, benches.upstream(caller.session.project))
            (change, left_out), state = await worktree.snapshot(caller.guard), worktree.state
            tree, unshown = await worktree.readable(state.base, change.tree, caller.guard)
            files, diff = await worktree.files(state.base, tree), await worktree.diff(state.base, tree)
        note = left_out_note([*left_out, *unshown], caller.guard, "Name a file in `include` to ask for approval.")
        since = f" Since the last push:\n{change.files or 'nothing'}" if state.pushed else ""
        return paragraphs(f"The change has the id {change.id}.{since}", note, files or "No file differs.", diff)

    @tool(
        read_only=False,
        in_project=True,
        projects=with_remote,
        timeout=git.SECONDS,
        preview=preview,
        caution=caution,
        opens=published,
    )
    async def open_pull_request(
        caller: Caller,
        change: Annotated[str, Field(description=f"The id that {SHOW} gave after your last edit.")],
        title: Annotated[str, Field(max_length=200, pattern=r"^[^\s\x00][^\r\n\x00]*$")],
        description: Annotated[str, Field(max_length=20_000, pattern=r"^[^\x00]*$")],
    ) -> str:
        """Push a change as one commit, and open its pull request or add to the open one."""
        await benches.of(caller)
        worktree, found = shown(caller.session, change)
        async with worktree.held():
            return await pushing.publish(worktree, benches.upstream(caller.session.project), found, title, description)

    return {SHOW: show_changes, OPEN: open_pull_request}
