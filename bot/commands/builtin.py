"""The list of the built-in commands. The gaps between their positions belong to the commands of features."""

from agent.sessions.steering import SteeringService
from agent.turn.services import TurnServices
from bot.commands import mute
from bot.commands.approvals import APPROVAL_ARGUMENT, APPROVE_USAGE, ApprovalCommands
from bot.commands.console_link import ConsoleCommand
from bot.commands.context_window import ContextWindowCommands
from bot.commands.help import HelpCommand
from bot.commands.overrides import SWITCHES, SessionOverrideCommands
from bot.commands.reports import TraceCommand, UsageCommand
from bot.commands.sessions import SessionCommands
from bot.commands.status import StatusCommand
from bot.commands.steering import SteeringCommands
from bot.commands.stop import StopCommand
from bot.commands.undo import UndoCommands
from bot.inbound.actions.prompt_replies import PromptReplyService
from bot.inbound.actions.requests import ChatRequestService
from bot.inbound.actions.stop import SessionStopService
from bot.runtime.command_registry import ANY_TEXT, Command, CommandRegistry, EventIntent
from bot.runtime.health import HealthChecker
from storage.files.keyring import Keyring


def add_core_commands(
    registry: CommandRegistry,
    *,
    turn_services: TurnServices,
    requests: ChatRequestService,
    stops: SessionStopService,
    prompts: PromptReplyService,
    steering: SteeringService,
    health: HealthChecker,
    keyring: Keyring,
    console_url: str,
) -> None:
    """Build each built-in command with the services that it needs, and register it."""
    agents = turn_services.agent_registry
    stop = StopCommand(stops, steering, registry, accounts=health.channels.keys())
    steer = SteeringCommands(requests)
    sessions = SessionCommands(registry)
    undo = UndoCommands(requests, steering)
    status = StatusCommand(registry, agents, health)
    approvals = ApprovalCommands(prompts)
    overrides = SessionOverrideCommands(agents)
    window = ContextWindowCommands(turn_services, requests)

    commands = [
        Command(
            position=10,
            usage="stop [all]",
            summary="ends what I am doing; with `all`, everywhere (admins)",
            run=stop.run,
            intent=EventIntent.STOP,
            argument_pattern="all",
        ),
        Command(
            position=20,
            usage="now TEXT",
            summary="interrupts me with a new instruction",
            run=steer.now,
            intent=EventIntent.REQUEST,
            argument_pattern=ANY_TEXT,
        ),
        Command(position=30, usage="new", summary="starts a fresh session here", run=sessions.new),
        Command(
            position=40,
            usage="retry",
            summary="has me answer the last request again",
            run=undo.retry,
            intent=EventIntent.REQUEST,
        ),
        Command(
            position=50,
            usage="status",
            summary="shows what I am doing, and what I am connected to",
            run=status.run,
            prepare=status.prepare,
        ),
        Command(
            position=60,
            usage="queue TEXT",
            summary="waits until I have finished",
            run=steer.queue,
            intent=EventIntent.REQUEST,
            argument_pattern=ANY_TEXT,
        ),
        Command(
            position=70,
            usage="btw QUESTION",
            summary="asks on the side, with no tools and no trace",
            run=steer.btw,
            intent=EventIntent.REQUEST,
            argument_pattern=ANY_TEXT,
        ),
        Command(
            position=80,
            usage="plan [TEXT|off]",
            summary="lets me only read until my plan is approved",
            run=steer.plan,
            intent=EventIntent.REQUEST,
            argument_pattern=ANY_TEXT,
        ),
        Command(
            position=90,
            usage=APPROVE_USAGE,
            summary="approves a call or a plan",
            run=approvals.approve,
            intent=EventIntent.APPROVE,
            argument_pattern=APPROVAL_ARGUMENT,
        ),
        Command(
            position=100,
            usage="deny ID [REASON]",
            summary="refuses a call or a plan",
            run=approvals.deny,
            intent=EventIntent.DENY,
            argument_pattern=APPROVAL_ARGUMENT,
        ),
        Command(position=110, usage="undo", summary="has me forget the last exchange", run=undo.undo),
        Command(position=120, usage="fork", summary="goes on in a copy of this session", run=sessions.fork),
        Command(position=130, usage="list", summary="shows this thread's sessions", run=sessions.list),
        Command(
            position=140,
            usage="switch N",
            summary="goes back to one of them",
            run=sessions.switch,
            argument_pattern=r"\d+",
        ),
        Command(
            position=150,
            usage="trace",
            summary="shows you the last turn's calls and decisions",
            run=TraceCommand(agents).run,
        ),
        Command(
            position=170,
            usage="console",
            summary="sends you a link to the console",
            run=ConsoleCommand(keyring, console_url).run,
        ),
        Command(
            position=180,
            usage="agent [NAME|+SNIPPET]",
            summary="shows or changes the agent",
            run=overrides.agent,
            argument_pattern=rf"[\w-]+|{SWITCHES}",
        ),
        Command(
            position=190,
            usage="model [NAME]",
            summary="shows or changes the model",
            run=overrides.model,
            argument_pattern=r"\S+",
        ),
        Command(
            position=200,
            usage="tools [+NAME|-NAME]",
            summary="shows or switches my tools",
            run=overrides.tools,
            argument_pattern=SWITCHES,
        ),
        Command(
            position=210,
            usage="project [NAME|none]",
            summary="shows or changes the project",
            run=overrides.project,
            argument_pattern=r"[\w-]+",
        ),
        Command(position=270, usage="context", summary="shows how full the model's window is", run=window.context),
        Command(
            position=280, usage="compact", summary="has me summarise all but the last exchange", run=window.compact
        ),
        Command(
            position=290,
            usage="usage",
            summary="shows you the tokens, the cost and the budgets",
            run=UsageCommand(turn_services.budgets).run,
        ),
        Command(
            position=330,
            usage="mute [off]",
            summary="keeps me quiet in this thread",
            run=mute.mute,
            argument_pattern="on|off",
        ),
        Command(
            position=340,
            usage="pause [off]",
            summary="holds all my work, everywhere (admins)",
            run=mute.pause,
            argument_pattern="on|off",
        ),
        Command(
            position=350,
            usage="help [all]",
            summary="shows the commands",
            run=HelpCommand(registry).run,
            argument_pattern="all",
        ),
    ]
    for command in commands:
        registry.add_command(command)
    for section in status.core_sections():
        registry.add_status_section(section)
