"""`!kind`, `!diff`, `!pr` and `!review`: the commands for a session's kind, its worktree and its pull request."""

import asyncio
import re
from dataclasses import dataclass

from sqlalchemy import Connection

from agent.matching.resources import ResourceGuard
from agent.permissions.policy import AllowVerdict, PolicyContext, ToolPolicy
from agent.profiles.registry import AgentRegistry
from agent.tools.base import Tool, ToolError
from agent.util.formatting import code_block, escape_markdown, paragraphs
from bot.commands.common import SEND_IN_THREAD, change_session, is_busy, lock_idle_session, lock_session_for_change
from bot.features.coding import pull_requests
from bot.features.coding.status_section import BranchStatusSection
from bot.features.coding.tools import OPEN_PULL_REQUEST, SHOW_CHANGES, left_out_note
from bot.features.coding.worktree import Worktree
from bot.features.coding.worktree_manager import WorktreeManager
from bot.inbound.actions.requests import ChatRequestService
from bot.inbound.ordering import EventNotReadyError
from bot.runtime.command_registry import ANY_TEXT, Command, CommandRegistry, EventIntent, StatusSection
from bot.runtime.message_context import CommandPrepareContext, MessageContext
from storage.files.blobs import BlobStore
from storage.queries import sessions
from storage.records import AnnotationKind, InputMode, MessageAnnotation, Person, Session, SessionKind, StoredFile
from storage.schema.columns import new_id

MAX_INLINE_BYTES = 6000
"""A larger diff is sent as a file."""
PULL_REQUEST_PROMPT = (
    f"Make a pull request: read the change with {SHOW_CHANGES}, write a title and a description of it, "
    f"and call {OPEN_PULL_REQUEST}."
)
_REVIEW_PROMPT = (
    f"Review {{}}. {SHOW_CHANGES} gives the diff. Name what is wrong or risky, with files and lines, the worst first."
)
_NO_CHANGE = "Nothing has changed in this session."
_KIND_NAMES = "|".join(SessionKind)
_KIND_MEANINGS = {
    SessionKind.TASK: "I have all of my tools",
    SessionKind.REVIEW: "I can only read",
    SessionKind.CHAT: "I have no tools for the folder, and no shell",
}


def add_commands(
    registry: CommandRegistry,
    *,
    worktrees: WorktreeManager,
    show_changes: Tool,
    agents: AgentRegistry,
    policy: ToolPolicy,
    blobs: BlobStore,
    requests: ChatRequestService,
) -> None:
    diff = DiffCommand(worktrees=worktrees, show_changes=show_changes, agents=agents, policy=policy, blobs=blobs)
    review = ReviewCommand(worktrees, agents, requests)
    commands = [
        Command(
            position=220,
            usage="kind [task|review|chat]",
            summary="shows or changes what I may do here",
            run=_show_or_change_kind,
            argument_pattern=_KIND_NAMES,
        ),
        Command(
            position=230,
            usage="diff [file|ID]",
            summary="posts the change in my worktree",
            run=diff.run,
            prepare=diff.prepare,
            argument_pattern="file|[0-9a-f]{12}",
        ),
        Command(
            position=240,
            usage="pr [TEXT]",
            summary="has me make a pull request of it",
            run=PullRequestCommand(worktrees, agents, requests).run,
            intent=EventIntent.REQUEST,
            argument_pattern=ANY_TEXT,
        ),
        Command(
            position=250,
            usage="review [N|BRANCH]",
            summary="has me review a change",
            run=review.run,
            prepare=review.prepare,
            intent=EventIntent.REQUEST,
            argument_pattern=r"#?\w[\w./+@-]{0,200}",
        ),
    ]
    for command in commands:
        registry.add_command(command)
    status = BranchStatusSection(worktrees)
    registry.add_status_section(
        StatusSection(position=400, lines=status.branch_lines, fetch=status.fetch_pull_request_lines)
    )
    registry.add_worktree_check(lambda session: worktrees.for_session(session).exists)


def _show_or_change_kind(ctx: MessageContext, argument: str) -> None:
    if not argument:
        kind = ctx.sessions.current().kind
        ctx.reply(f"This session is a {kind}: {_KIND_MEANINGS[kind]}. `!kind {_KIND_NAMES}` changes that.")
    elif session := lock_session_for_change(ctx):
        kind = SessionKind(argument.lower())
        change_session(ctx, session, kind=kind)
        sessions.change_family(ctx.conn, session.id, kind=kind)
        ctx.reply(f"This session is now a {kind}: {_KIND_MEANINGS[kind]}.")


@dataclass(frozen=True)
class DiffReply:
    """What `!diff` posts: a text, and a patch file if the diff is not in the text."""

    text: str
    file: StoredFile | None = None


@dataclass(frozen=True, kw_only=True)
class DiffCommand:
    """The `!diff` command. It shows only what the rules would let the sender read with the agent's own tool."""

    worktrees: WorktreeManager
    show_changes: Tool
    agents: AgentRegistry
    policy: ToolPolicy
    blobs: BlobStore

    async def prepare(self, ctx: CommandPrepareContext, argument: str) -> DiffReply:
        session = ctx.session
        if refusal := await ctx.db.read(_repository_refusal, self.worktrees, ctx.person, session):
            return DiffReply(refusal)

        policy_context = PolicyContext(
            [ctx.person], ctx.places, self.agents.agent_for(session).name, project=session.project
        )
        if not isinstance(self.policy.verdict(self.show_changes, {}, policy_context), AllowVerdict):
            return DiffReply(f"The rules do not let you see the change unasked. They are those for `{SHOW_CHANGES}`.")
        if not self.worktrees.for_session(session).exists:
            return DiffReply(_NO_CHANGE)
        try:
            return await self._read_diff(
                session, self.policy.resource_guard(self.show_changes, {}, policy_context), argument
            )
        except ToolError as error:
            return DiffReply(f"⚠️ {escape_markdown(str(error))}")

    def run(self, ctx: MessageContext, _: str) -> None:
        # Access is checked again, because it may have been taken away while git ran.
        if refusal := _repository_refusal(ctx.conn, self.worktrees, ctx.person, ctx.sessions.current()):
            ctx.reply(refusal)
            return
        reply: DiffReply = ctx.prepared
        ctx.reply(reply.text)
        if reply.file:
            ctx.send_file(reply.file)

    async def _read_diff(self, session: Session, guard: ResourceGuard, argument: str) -> DiffReply:
        """Read the worktree's whole change or, if the argument is an id, the change with that id."""
        worktree = self.worktrees.for_session(session)
        remote = self.worktrees.remote_of(session.project)
        is_by_id = argument.lower() not in ("", "file")
        await worktree.open(remote)
        async with worktree.lock():
            await pull_requests.resolve_interrupted_push(worktree, remote)
            state = worktree.state
            change, left_out = (
                (worktree.load_change(argument.lower()), ()) if is_by_id else await worktree.snapshot(guard)
            )
            if not change:
                raise ToolError("No change has that id.")
            base = change.parent if is_by_id else state.base
            tree, hidden = await worktree.readable_tree(base, change.tree, guard)
            file_list = await worktree.diffstat(base, tree)
            patch = await worktree.patch(base, tree)

        note = left_out_note([*left_out, *hidden], guard, "Ask me to show such a file.")
        if not state.pushed:
            pushed = "not pushed"
        elif change.tree == state.pushed_tree:
            pushed = "all pushed"
        else:
            pushed = "not all pushed"
        lead = (
            f"Change `{change.id}`:"
            if is_by_id
            else f"`{worktree.branch}` against {escape_markdown(state.target)}, {pushed}:"
        )
        if not patch:
            return DiffReply(paragraphs(f"{lead} no {'other ' if note else ''}file differs.", note))
        text = patch.decode(errors="replace")
        fits_inline = len(patch) <= MAX_INLINE_BYTES and "\ufffd" not in text and "\nGIT binary patch\n" not in text
        if fits_inline and not argument:
            return DiffReply(paragraphs(lead, code_block(text.removesuffix("\n"), "diff"), note))
        blob = await asyncio.to_thread(self.blobs.put, patch)
        file = StoredFile(f"{change.id}.patch", "text/x-diff", len(patch), blob)
        return DiffReply(paragraphs(lead, code_block(file_list), note), file)


@dataclass(frozen=True)
class PullRequestCommand:
    """The `!pr` command, which asks the agent to open a pull request for the session's change."""

    worktrees: WorktreeManager
    agents: AgentRegistry
    requests: ChatRequestService

    def run(self, ctx: MessageContext, notes: str) -> None:
        session = ctx.sessions.current()
        if refusal := _repository_refusal(ctx.conn, self.worktrees, ctx.person, session):
            ctx.reply(refusal)
        elif not self.worktrees.projects.configured[session.project].remote:
            ctx.reply(f"There is nowhere to push to. An operator can set `projects.{session.project}.github`.")
        elif session.kind is not SessionKind.TASK:
            ctx.reply(f"This session is a {session.kind}, which changes nothing. `!kind task` lets it.")
        elif not self.worktrees.for_session(session).exists:
            ctx.reply(_NO_CHANGE)
        elif refusal := _missing_tool_refusal(self.agents, session, SHOW_CHANGES, OPEN_PULL_REQUEST):
            ctx.reply(refusal)
        else:
            annotation = MessageAnnotation(AnnotationKind.FOR_OWN_MODEL)
            self.requests.submit(ctx, paragraphs(PULL_REQUEST_PROMPT, notes), InputMode.QUEUE, annotation=annotation)


@dataclass(frozen=True)
class ReviewCommand:
    """The `!review` command. A review gets a new session, so that the reviewer has not heard the author's reasons."""

    worktrees: WorktreeManager
    agents: AgentRegistry
    requests: ChatRequestService

    async def prepare(self, ctx: CommandPrepareContext, argument: str) -> Worktree | ToolError | None:
        """Fetch the named pull request or branch into a new worktree. Return None if `run` will not need that."""
        if not argument:
            return None
        refusal = await ctx.db.read(self._refusal, ctx, ctx.session)
        is_working = await ctx.db.read(is_busy, ctx.session.id)
        if refusal or is_working:
            return None
        try:
            return await self._fetch(ctx.session, argument)
        except ToolError as error:
            return error

    def run(self, ctx: MessageContext, argument: str) -> None:
        session = ctx.sessions.current()
        if refusal := self._refusal(ctx.conn, ctx, session):
            ctx.reply(refusal)
            return
        if ctx.binding and not lock_idle_session(ctx):
            return
        if argument:
            fetched: Worktree | ToolError | None = ctx.prepared
            if fetched is None:
                raise EventNotReadyError  # `prepare` skipped the fetch for a reason that no longer holds, so try again.
            if isinstance(fetched, ToolError):
                ctx.reply(f"⚠️ {escape_markdown(str(fetched))}")
            else:
                self._start_review(ctx, session, fetched, _review_target(argument)[1])
        elif self.worktrees.for_session(session).exists:
            self._start_review(ctx, session, self.worktrees.for_session(session), "the change in this worktree")
        else:
            ctx.reply(f"{_NO_CHANGE} `!review N` reviews a pull request, and `!review BRANCH` a branch.")

    def _refusal(self, conn: Connection, ctx: MessageContext | CommandPrepareContext, session: Session) -> str | None:
        if refusal := _repository_refusal(conn, self.worktrees, ctx.person, session):
            return refusal
        if refusal := _missing_tool_refusal(self.agents, session, SHOW_CHANGES):
            return refusal
        return SEND_IN_THREAD if ctx.is_slash and not ctx.binding else None

    async def _fetch(self, session: Session, argument: str) -> Worktree:
        remote = self.worktrees.remote_of(session.project)
        ref, subject = _review_target(argument)
        if not await remote.resolve_ref(ref):
            source = "remote" if remote.settings.remote else "repository"
            raise ToolError(f"I can't find {subject} in the project's {source}.")
        worktree = Worktree(remote.home, new_id())
        await worktree.open(remote, ref)
        return worktree

    def _start_review(self, ctx: MessageContext, previous: Session, worktree: Worktree, subject: str) -> None:
        way_back = " `!list` and `!switch N` go back." if ctx.binding else ""
        sessions.change(
            ctx.conn,
            ctx.sessions.start_new().session_id,
            kind=SessionKind.REVIEW,
            worktree=worktree.name,
            project=previous.project,
            choices=previous.choices,
        )
        ctx.reply(f"This is a new session, in which I can only read.{way_back}")
        self.requests.submit(ctx, _REVIEW_PROMPT.format(subject), InputMode.PLAIN)


def _review_target(argument: str) -> tuple[str, str]:
    """Return the git ref that the argument of `!review` names, and its description in words."""
    if number := re.fullmatch(r"#?([0-9]+)", argument):
        return f"refs/pull/{number[1]}/head", f"pull request {number[1]}"
    return f"refs/heads/{argument}", f"the branch {argument}"


def _repository_refusal(conn: Connection, worktrees: WorktreeManager, person: Person, session: Session) -> str | None:
    """Return why the person cannot work on a git repository in this session, or None if they can."""
    if cause := worktrees.projects.refusal_reason(conn, session.project, [person]):
        return f"I did nothing, because {escape_markdown(cause)}."
    if not worktrees.projects.has_worktrees(session):
        return "This session has no worktree: that takes a project that is a git repository. `!project` lists them."
    return None


def _missing_tool_refusal(agents: AgentRegistry, session: Session, *tool_names: str) -> str | None:
    agent = agents.agent_for(session)
    for name in tool_names:
        if not agent.toolbox.is_on(name, agent.choices.tools):
            return f"That takes the tool `{name}`, which this session does not have. `!tools` shows what it has."
    return None
