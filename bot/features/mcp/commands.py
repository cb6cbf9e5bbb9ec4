"""MCP in chat: the code with which a person finishes a sign-in to a server, and the servers' lines in `!status`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from agent.sessions.steering import SteeringService
from agent.util.formatting import escape_markdown, one_line
from bot.commands.common import time_ago
from bot.features.mcp.client.supervisor import McpSupervisor
from bot.features.mcp.oauth import confirmation
from bot.features.mcp.oauth.confirmation import PendingSignIn, WrongSignInCode
from bot.runtime.command_registry import CommandRegistry, MessageInterceptor, StatusSection
from bot.runtime.message_context import MessageContext
from storage.files.keyring import Keyring
from storage.queries import audit, sessions
from storage.records import AuditEvent, InputMode, PendingMessage, family_of

MAX_CODE_MESSAGE_CHARS = 200
"""A longer message is ordinary text, even if it holds a sign-in code."""
SHOW_RESTART_SECONDS = 86400
"""How long `!status` mentions a server's last restart."""

_START_AGAIN = "Ask me again to get a new link."


def add_commands(
    registry: CommandRegistry, *, servers: Mapping[str, McpSupervisor], keyring: Keyring, steering: SteeringService
) -> None:
    registry.add_interceptor(MessageInterceptor(find=_find_code, run=SignInCodeHandler(keyring, steering).run))
    registry.add_status_section(StatusSection(position=600, lines=partial(_status_lines, servers)))


@dataclass(frozen=True)
class SignInCodeHandler:
    """Handles a message with a sign-in's confirmation code. Such a message needs no command, and reaches no model."""

    keyring: Keyring
    steering: SteeringService

    def run(self, ctx: MessageContext, code: str) -> None:
        owner = ctx.directory.person_key(ctx.person)
        match confirmation.redeem_code(ctx.conn, self.keyring, owner, code, ctx.now):
            case PendingSignIn() as pending:
                thread = ctx.thread
                event = AuditEvent(
                    ctx.now, "signed in", ctx.person, thread.account, thread.place, detail=pending.server
                )
                audit.add(ctx.conn, event)
                _reply(ctx, f"You are signed in to {escape_markdown(pending.server)}.")
                self._resume_thread(ctx, pending)
            case WrongSignInCode(tries_left=0):
                _reply(ctx, f"That code is wrong, and it was the last try. {_START_AGAIN}")
            case WrongSignInCode(tries_left):
                _reply(ctx, f"That code is wrong. Copy it from the page again. Tries left: {tries_left}.")
            case None:
                _reply(ctx, f"No sign-in of yours waits for a code. It may have expired. {_START_AGAIN}")

    def _resume_thread(self, ctx: MessageContext, pending: PendingSignIn) -> None:
        """Continue the request that needed the sign-in, unless its thread is muted or has moved to another session."""
        session = sessions.lock(ctx.conn, family_of(pending.session_id))
        binding = sessions.get_binding(ctx.conn, session.thread)
        if session.private_to or (binding and binding.session_id == session.id and not binding.muted):
            message = PendingMessage(
                0, pending.person, f"(I have signed in to {pending.server}. Go on.)", InputMode.QUEUE, ctx.now
            )
            self.steering.submit(ctx.conn, session.id, message)


def _reply(ctx: MessageContext, text: str) -> None:
    ctx.reply(text, visibility="prefer_private")


def _find_code(text: str) -> str | None:
    match = confirmation.CODE_PATTERN.search(text) if len(text) <= MAX_CODE_MESSAGE_CHARS else None
    return match[0] if match else None


def _status_lines(servers: Mapping[str, McpSupervisor], ctx: MessageContext) -> Iterator[str]:
    for name, server in servers.items():
        facts = ["not connected; the log says why" if server.problem else "connected"]
        restart = server.last_restart
        if restart and restart.at > ctx.now - SHOW_RESTART_SECONDS:
            facts.append(f"restarted {time_ago(restart.at, ctx.now)}, because {restart.cause}")
        if server.left_out:
            facts.append(f"tools left out: {escape_markdown(one_line(', '.join(server.left_out), 600))}")
        yield f"**MCP {escape_markdown(name)}:** {'; '.join(facts)}"
