"""The background loops that depend on the config. They keep no state, so a reload ends them and starts new ones."""

from functools import partial

from agent.llm.registry import ModelRegistry
from agent.llm.transcriber import Transcriber, VoiceSettings
from bot.app.process import ProcessResources
from bot.app.runtime import AppRuntime
from bot.config.accounts import SERVER_ACCOUNT
from bot.data import prune
from bot.data.backup import database_of
from bot.data.purge import PurgeWorker
from bot.inbound.enrichment.audio import AttachmentTranscriber
from bot.inbound.enrichment.content_builder import MessageContentBuilder
from bot.inbound.enrichment.downloads import AttachmentDownloader
from bot.inbound.enrichment.enricher import EventEnricher
from bot.inbound.worker import InboxWorker
from bot.monitoring.warning_forwarder import WarningForwarder
from bot.runtime.display_names import NameResolver
from bot.runtime.node import BackgroundTask
from channels.base import GroupChannel


def background_tasks(runtime: AppRuntime, process: ProcessResources) -> list[tuple[str, BackgroundTask]]:
    """Return (account, task) pairs. In a cluster, a task runs on the replica that holds the account's lease."""
    tasks = [(SERVER_ACCOUNT, task) for task in _server_tasks(runtime)]
    for account in process.channels:
        tasks.append((account, _build_inbox_worker(account, runtime, process).run))
        if detector := process.missed_change_detectors.get(account):
            tasks.append((account, detector.run))
    return tasks


def _server_tasks(runtime: AppRuntime) -> list[BackgroundTask]:
    """Return the tasks that belong to no channel."""
    core = runtime.core
    tasks = list(runtime.registry.tasks)
    if SERVER_ACCOUNT in core.accounts:
        tasks.append(partial(prune.prune_periodically, core.config, core.db))
        tasks += WarningForwarder(core.db, core.admin_notifier, core.destinations).background_tasks()
    tasks.append(PurgeWorker(core.config, database_of(core.config), core.db, core.dispatcher).run)
    return tasks


def _build_inbox_worker(account: str, runtime: AppRuntime, process: ProcessResources) -> InboxWorker:
    core = runtime.core
    settings = core.config.settings
    channel = process.channels[account]
    content_builder = None
    if isinstance(channel, GroupChannel):
        content_builder = MessageContentBuilder(
            account=account,
            workspace=channel,
            names=NameResolver(channel),
            directory=core.directory,
            downloader=AttachmentDownloader(core.file_reader, settings.files),
            transcriber=AttachmentTranscriber(core.blobs, _build_transcriber(settings.voice, core.models)),
            expanders=runtime.registry.message_expanders,
        )
    enricher = EventEnricher(
        channel=channel,
        db=core.db,
        directory=core.directory,
        commands=runtime.registry.commands,
        content_builder=content_builder,
        hooks=core.hooks,
        places=settings.places,
        use_place_titles=core.places.titles,
    )
    return InboxWorker(
        channel=channel,
        db=core.db,
        dispatcher=core.dispatcher,
        commands=runtime.registry.commands,
        enricher=enricher,
        handler=runtime.event_handler,
        indicator=process.activity_indicators[account],
        missed_changes=process.missed_change_detectors.get(account),
    )


def _build_transcriber(settings: VoiceSettings, models: ModelRegistry) -> Transcriber | None:
    upstream, _, model = models.full_name(settings.model or "").partition("/")
    return Transcriber(models.upstreams[upstream], model, settings) if model else None
