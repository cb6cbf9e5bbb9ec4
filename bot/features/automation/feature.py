"""Registers the automation feature: its settings, tools, commands, routes, pages and background loops."""

import time
from collections.abc import Iterator, Sequence
from functools import partial

from sqlalchemy import Connection

from bot.config.accounts import SERVER_ACCOUNT
from bot.config.declarations import ConfigReference, FeatureDeclarations, references
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import CliCommand, Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.automation.console import AutomationPages
from bot.features.automation.jobs.after_restore import skip_missed_jobs
from bot.features.automation.jobs.api import JobApi
from bot.features.automation.jobs.commands import add_job_commands
from bot.features.automation.jobs.remind_tool import remind_tool
from bot.features.automation.jobs.schedule_tool import ScheduleTools
from bot.features.automation.jobs.scheduler import JobScheduler
from bot.features.automation.jobs.service import JobService
from bot.features.automation.jobs.starter import JobStarter
from bot.features.automation.runs.service import RunService
from bot.features.automation.runs.transaction import RunLocker, wake_waiting_runs
from bot.features.automation.runs.worker import RunWorker
from bot.features.automation.settings import AutomationConfig
from bot.features.automation.webhooks.callbacks import CallbackWorker
from bot.features.automation.webhooks.cli import hooks
from bot.features.automation.webhooks.endpoint import WebhookEndpoint, WebhookTraffic
from bot.features.automation.webhooks.receiver import WebhookReceiver
from bot.features.automation.webhooks.starter import WebhookRunStarter
from bot.features.automation.workflows.commands import add_workflow_commands, stop_runs_of_deleted_message
from bot.features.automation.workflows.engine import WorkflowEngine


class AutomationFeature(Feature[AutomationConfig]):
    """Webhook routes, scheduled jobs and workflows. They are one feature because they share the run worker."""

    config_model = AutomationConfig

    def __init__(self) -> None:
        self._webhook_traffic = WebhookTraffic()

    @classmethod
    def declare(cls, settings: AutomationConfig) -> FeatureDeclarations:
        triggers = settings.triggers.items()
        return FeatureDeclarations(
            references=list(_references(settings)),
            senders={"webhook": settings.webhooks, "job": settings.jobs},
            answer_receiving_senders=[
                f"webhook:{name}" for name, route in settings.webhooks.items() if route.wait or route.callback_url
            ],
            destinations={f"{key}.deliver_to": trigger.deliver_to for key, trigger in triggers if trigger.deliver_to},
        )

    async def setup(self, settings: AutomationConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        workflows = WorkflowEngine(settings.workflows, core.directory, core.projects)
        jobs = JobService(core.dispatcher)
        receiver = WebhookReceiver(core.dispatcher, settings.webhooks, core.backlog)
        _set_up_runs(settings, core, registry, workflows)
        _set_up_jobs(settings, core, registry, jobs)
        self._set_up_webhooks(settings, core, registry, receiver)
        AutomationPages(settings, core.directory, jobs, receiver).add_to(registry.web)

    def after_restore(self, conn: Connection, now: float) -> Sequence[str]:
        return skip_missed_jobs(conn, now)

    def cli_commands(self) -> Sequence[CliCommand]:
        return [CliCommand("Look back", hooks)]

    def _set_up_webhooks(
        self, settings: AutomationConfig, core: CoreServices, registry: FeatureRegistry, receiver: WebhookReceiver
    ) -> None:
        endpoint = WebhookEndpoint(
            db=core.db,
            blobs=core.blobs,
            receiver=receiver,
            redactor=core.config.redactor,
            traffic=self._webhook_traffic,
        )
        registry.web.add_routes(lambda _: endpoint.routes())
        if SERVER_ACCOUNT in core.accounts:
            registry.add_task(CallbackWorker(core.db, core.admin_notifier, settings.webhooks).run)


def _set_up_runs(
    settings: AutomationConfig, core: CoreServices, registry: FeatureRegistry, workflows: WorkflowEngine
) -> None:
    """Add the run worker and `!workflow`. `threadhand chat` has them too, for the workflows of its own account."""
    locker = RunLocker(core.dispatcher, settings.webhooks)
    run_service = RunService(locker, workflows)
    add_workflow_commands(registry.commands, run_service=run_service, requests=core.requests)
    registry.on_turn_end(wake_waiting_runs)
    registry.on_stop(run_service.stop)
    registry.on_message_deleted(partial(stop_runs_of_deleted_message, run_service))

    delivery_starter = WebhookRunStarter(
        db=core.db,
        blobs=core.blobs,
        directory=core.directory,
        destinations=core.destinations,
        admin_notifier=core.admin_notifier,
        workflows=workflows,
        routes=settings.webhooks,
        places=core.config.settings.places,
    )
    job_starter = JobStarter(
        db=core.db,
        directory=core.directory,
        destinations=core.destinations,
        admin_notifier=core.admin_notifier,
        workflows=workflows,
        places=core.config.settings.places,
        read_checker=core.place_read_checker,
    )
    worker = RunWorker(
        db=core.db,
        locker=locker,
        delivery_starter=delivery_starter,
        job_starter=job_starter,
        workflows=workflows,
        admin_notifier=core.admin_notifier,
        accounts=core.accounts,
    )
    registry.add_task(worker.run)


def _set_up_jobs(settings: AutomationConfig, core: CoreServices, registry: FeatureRegistry, jobs: JobService) -> None:
    schedule_tools = ScheduleTools(jobs, core.directory, settings.automation, core.config.settings.timezone)
    registry.add_tools([remind_tool(schedule_tools), *schedule_tools.tools()], rank=140)
    add_job_commands(registry.commands, job_service=jobs)
    registry.web.add_api_operations(JobApi(jobs, core.directory).operations())
    if SERVER_ACCOUNT in core.accounts:
        db = core.db
        registry.before_tasks(lambda: db.write(jobs.sync, settings.jobs, time.time()))
        registry.add_task(JobScheduler(db, jobs, settings.webhooks).run)


def _references(settings: AutomationConfig) -> Iterator[ConfigReference]:
    """Yield the agents, projects, people and places that the feature's settings name."""
    for key, trigger in settings.triggers.items():
        yield from references(f"{key}.agent", "agent", trigger.agent)
    for name, job in settings.jobs.items():
        yield from references(f"jobs.{name}.deliver_to", "place", job.deliver_to)
    for name, workflow in settings.workflows.items():
        yield from references(f"workflows.{name}.users", "person", workflow.users)
        yield from references(f"workflows.{name}.agent", "agent", workflow.agent)
        yield from references(f"workflows.{name}.project", "project", workflow.project)
        for number, step in enumerate(workflow.steps, 1):
            yield from references(f"workflows.{name}.steps[{number}].agent", "agent", step.agent)
            yield from references(f"workflows.{name}.steps[{number}].project", "project", step.project)
