"""The console's pages for automation: the overview of jobs, workflows and runs, and the page of one delivery."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast, get_args

from aiohttp import web
from sqlalchemy import Connection

from agent.permissions.directory import UserDirectory
from agent.util.formatting import escape_markdown
from bot.config.accounts import WEB_ACCOUNT
from bot.features.automation.jobs.controls import JobAction, JobControls, JobUnchangedError
from bot.features.automation.jobs.service import JobService, job_origin, load_spec
from bot.features.automation.settings import AutomationConfig
from bot.features.automation.webhooks.large_bodies import LARGE_BYTES
from bot.features.automation.webhooks.receiver import WebhookReceiver, load_delivery, read_body
from bot.web.auth import Principal
from bot.web.console.layout import MenuEntry
from bot.web.console.pages import ConsolePage, PageError, PageRequest
from bot.web.registry import WebRegistry
from storage.queries import runs
from storage.reports import visible_sessions
from storage.reports.visible_sessions import AccessScope

MAX_LISTED_RUNS = 50


@dataclass(frozen=True)
class AutomationPages:
    """Shows jobs, workflows and deliveries in the console, and handles the forms that change jobs and replay runs."""

    settings: AutomationConfig
    directory: UserDirectory
    jobs: JobService
    receiver: WebhookReceiver

    def add_to(self, registry: WebRegistry) -> None:
        registry.add_templates(Path(__file__).with_name("templates"))
        registry.add_page(ConsolePage(path="/automation", handler=self.show_overview, menu=MenuEntry("Automation", 50)))
        registry.add_page(ConsolePage(path="/automation", method="POST", handler=self.change_job))
        registry.add_page(ConsolePage(path="/deliveries/{id}", handler=self.show_delivery, admin=True))
        registry.add_page(ConsolePage(path="/deliveries/{id}", method="POST", handler=self.replay_delivery, admin=True))

    async def show_overview(self, page: PageRequest) -> web.Response:
        values = await page.db.read(self._read_overview, page.principal, await page.access_scope())
        return await page.render("automation", **values)

    async def change_job(self, page: PageRequest) -> web.Response:
        action = page.form.get("verb")
        if action not in get_args(JobAction):
            raise PageError("A job can be run, paused, resumed or deleted.")
        controls = JobControls(self.jobs, self.directory, page.principal.person)
        where = (WEB_ACCOUNT, page.principal.place)
        try:
            await page.db.write(controls.apply, page.form.get("job", ""), cast(JobAction, action), where, page.now)
        except JobUnchangedError as error:
            raise PageError(str(error), 409) from None
        return page.redirect("automation")

    async def show_delivery(self, page: PageRequest) -> web.Response:
        try:
            delivery = await page.db.read(load_delivery, page.int_parameter("id"))
            body = read_body(delivery, page.services.blobs, LARGE_BYTES)
        except LookupError as error:
            raise PageError(escape_markdown(f"Nothing to show: {error}."), 404) from None
        text = body.decode(errors="replace")
        return await page.render("delivery", delivery=delivery, body=text, shown_bytes=len(body))

    async def replay_delivery(self, page: PageRequest) -> web.Response:
        run_id = page.int_parameter("id")
        try:
            new_run_id = await page.db.write(self.receiver.replay, run_id, page.now)
        except LookupError as error:
            raise PageError(escape_markdown(f"It was not replayed: {error}."), 409) from None
        await page.audit("delivery replayed", f"{run_id} as {new_run_id}")
        return page.redirect("automation#deliveries")

    def _read_overview(self, conn: Connection, principal: Principal, scope: AccessScope) -> dict[str, Any]:
        """Return the values for automation.html. `readable` has the ids of the runs whose result may be shown."""
        controls = JobControls(self.jobs, self.directory, principal.person)
        jobs = controls.list_managed(conn)
        origins = {
            "job": [job_origin(job) for job in jobs if controls.may_read(job)],
            "workflow": [f"workflow:{name}" for name in self.settings.workflows],
            "webhook": [f"webhook:{name}" for name in self.settings.webhooks if principal.admin],
        }
        runs_by_kind = {kind: runs.latest(conn, origins[kind], MAX_LISTED_RUNS) for kind in origins}
        all_runs = [run for runs_of_kind in runs_by_kind.values() for run in runs_of_kind]
        readable = visible_sessions.readable_runs(conn, scope, all_runs)
        runs_by_kind["workflow"] = [
            run for run in runs_by_kind["workflow"] if run.id in readable and (run.session_id or principal.admin)
        ]
        usable_workflows = {
            name: workflow
            for name, workflow in self.settings.workflows.items()
            if self.directory.matches(principal.person, workflow.users)
        }
        return {
            "jobs": [(job, load_spec(job), controls.may_read(job)) for job in jobs],
            "workflows": usable_workflows,
            "runs": runs_by_kind,
            "readable": readable,
        }
