"""Puts the parts of automation together."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from agent.projects.registry import ProjectRegistry
from agent.tools.base import Tool
from bot.config.accounts import SERVER_ACCOUNT
from bot.config.settings import Settings
from bot.features.automation.jobs.remind_tool import remind_tool
from bot.features.automation.jobs.schedule_tool import ScheduleTools
from bot.features.automation.jobs.scheduler import JobScheduler
from bot.features.automation.jobs.service import JobService
from bot.features.automation.jobs.starter import JobStarter
from bot.features.automation.runs.service import RunService
from bot.features.automation.runs.transaction import RunLocker
from bot.features.automation.runs.worker import RunWorker
from bot.features.automation.webhooks.callbacks import CallbackWorker
from bot.features.automation.webhooks.starter import DeliveryStarter
from bot.features.automation.workflows.engine import WorkflowEngine
from bot.runtime.admin_notifier import AdminNotifier
from bot.runtime.destinations import DestinationResolver
from bot.runtime.node import BackgroundTask
from bot.runtime.places.read_checker import PlaceReadChecker
from channels.base import Channel
from storage.engine.database import Database
from storage.files.blobs import BlobStore


@dataclass(frozen=True)
class Automation:
    settings: Settings
    operators: AdminNotifier
    projects: ProjectRegistry

    @property
    def controls(self) -> RunService:
        dispatcher, directory = self.operators.dispatcher, self.operators.directory
        workflows = WorkflowEngine(self.settings.workflows, directory, self.projects)
        return RunService(RunLocker(dispatcher, self.settings.webhooks), workflows, JobService(dispatcher))

    @property
    def tools(self) -> list[Tool]:
        settings = self.settings
        scheduling = ScheduleTools(self.controls.jobs, self.operators.directory, settings.automation, settings.timezone)
        return [remind_tool(scheduling), *scheduling.tools()]

    async def duties(
        self,
        db: Database,
        blobs: BlobStore,
        channels: Mapping[str, Channel],
        accounts: Collection[str],
        readers: PlaceReadChecker,
    ) -> list[BackgroundTask]:
        """Every process sees its own accounts' workflows through. The rest is the server's."""
        settings, controls, directory = self.settings, self.controls, self.operators.directory
        routes, destinations = (
            settings.webhooks,
            DestinationResolver(channels, directory, settings.names_places_by_title),
        )
        delivery_starter = DeliveryStarter(
            db=db,
            blobs=blobs,
            directory=directory,
            destinations=destinations,
            operators=self.operators,
            workflows=controls.workflows,
            routes=routes,
            places=settings.places,
        )
        job_starter = JobStarter(
            db=db,
            directory=directory,
            destinations=destinations,
            operators=self.operators,
            workflows=controls.workflows,
            places=settings.places,
            readers=readers,
        )
        driver = RunWorker(
            db=db,
            locker=controls.locker,
            delivery_starter=delivery_starter,
            job_starter=job_starter,
            workflows=controls.workflows,
            operators=self.operators,
            accounts=accounts,
        )
        if SERVER_ACCOUNT not in accounts:
            return [driver.run]
        await db.write(controls.jobs.sync, settings.jobs, time.time())
        return [driver.run, JobScheduler(db, controls.jobs, routes).run, CallbackWorker(db, self.operators, routes).run]
