"""Puts the parts of automation together."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from agent.projects.registry import Projects
from agent.tools.contract import Tool
from bot.automation.callbacks import Callbacks
from bot.automation.controls import Controls
from bot.automation.destinations import Destinations
from bot.automation.driver import Driver
from bot.automation.errand import ACCOUNT, Errands
from bot.automation.jobs import Jobs
from bot.automation.launching import Launcher
from bot.automation.reminding import Reminding
from bot.automation.scheduler import Scheduler
from bot.automation.scheduling import Scheduling
from bot.automation.workflows import Workflows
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
        workflows = Workflows(self.settings.workflows, directory, self.projects)
        return Controls(Errands(dispatcher, self.settings.webhooks), workflows, Jobs(dispatcher))

    @property
    def tools(self) -> list[Tool]:
        settings = self.settings
        scheduling = Scheduling(self.controls.jobs, self.operators.directory, settings.automation, settings.timezone)
        return [Reminding(scheduling).tool(), *scheduling.tools()]

    async def duties(
        self, db: Database, blobs: Blobs, channels: Mapping[str, Channel], accounts: Collection[str], readers: Readers
    ) -> list[Duty]:
        """Every process sees its own accounts' workflows through. The rest is the server's."""
        settings, controls, directory = self.settings, self.controls, self.operators.directory
        routes, destinations = settings.webhooks, Destinations(channels, directory, settings.names_places_by_title)
        launcher = Launcher(
            db, blobs, directory, destinations, self.operators, controls.workflows, routes, settings.places, readers
        )
        driver = Driver(db, controls.errands, launcher, controls.workflows, accounts)
        if ACCOUNT not in accounts:
            return [driver.run]
        await db.write(controls.jobs.sync, settings.jobs, time.time())
        return [driver.run, Scheduler(db, controls.jobs, routes).run, Callbacks(db, self.operators, routes).run]
