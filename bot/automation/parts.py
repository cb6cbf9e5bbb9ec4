"""Puts the parts of automation together."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from agent.projects.registry import Projects
from agent.tools.contract import Tool
from bot.automation.callbacks import CallbackWorker
from bot.automation.controls import Controls
from bot.automation.delivery_starter import DeliveryStarter
from bot.automation.destinations import Destinations
from bot.automation.driver import RunWorker
from bot.automation.errand import ACCOUNT, RunLocker
from bot.automation.job_starter import JobStarter
from bot.automation.jobs import Jobs
from bot.automation.reminding import remind_tool
from bot.automation.scheduler import Scheduler
from bot.automation.scheduling import ScheduleTools
from bot.automation.workflows import WorkflowEngine
from bot.bridge.operators import Operators
from bot.settings import Settings
from bot.station import Duty
from bot.workspace.readers import Readers
from channels.contract import Channel
from storage.blobs import Blobs
from storage.database import Database


@dataclass(frozen=True)
class Automation:
    settings: Settings
    operators: Operators
    projects: Projects

    @property
    def controls(self) -> Controls:
        dispatcher, directory = self.operators.dispatcher, self.operators.directory
        workflows = WorkflowEngine(self.settings.workflows, directory, self.projects)
        return Controls(RunLocker(dispatcher, self.settings.webhooks), workflows, Jobs(dispatcher))

    @property
    def tools(self) -> list[Tool]:
        settings = self.settings
        scheduling = ScheduleTools(self.controls.jobs, self.operators.directory, settings.automation, settings.timezone)
        return [remind_tool(scheduling), *scheduling.tools()]

    async def duties(
        self, db: Database, blobs: Blobs, channels: Mapping[str, Channel], accounts: Collection[str], readers: Readers
    ) -> list[Duty]:
        """Every process sees its own accounts' workflows through. The rest is the server's."""
        settings, controls, directory = self.settings, self.controls, self.operators.directory
        routes, destinations = settings.webhooks, Destinations(channels, directory, settings.names_places_by_title)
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
        if ACCOUNT not in accounts:
            return [driver.run]
        await db.write(controls.jobs.sync, settings.jobs, time.time())
        return [driver.run, Scheduler(db, controls.jobs, routes).run, CallbackWorker(db, self.operators, routes).run]
