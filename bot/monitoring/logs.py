"""Sends the bot's log and its libraries' logs to standard error, and for a server also to a rotated file."""

import io
import logging
import os
import sys
from collections.abc import Collection
from logging.handlers import RotatingFileHandler

import structlog
from structlog.typing import Processor

from agent.util.secret_redactor import SecretRedactor
from bot.config.base import Config, StartError
from bot.config.monitoring import LogSettings
from bot.monitoring import log_format

# These libraries log what the bot reports itself in plainer words, or a line for each event that lacks its key.
_SILENCED_LIBRARIES = ("a2a", "acp", "nio", "mcp", "aiohttp.access")
_DEFAULTS = LogSettings()


class _PrivateLogFile(RotatingFileHandler):
    """A rotated log file that only the bot's user can read."""

    failing = False

    def _open(self) -> io.TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600))

    def handleError(self, record: logging.LogRecord) -> None:
        """Report a failed write once. The inherited method would print the raw record, with its secrets."""
        if not self.failing:
            print(f"log.file: can't write to {self.baseFilename}, so lines are lost there", file=sys.stderr)
        self.failing = True


def configure(
    secrets: Collection[str],
    level: int = logging.INFO,
    settings: LogSettings = _DEFAULTS,
    file: _PrivateLogFile | None = None,
) -> None:
    """Set up logging for the whole process, with these secrets redacted. It can be called again on a reload."""
    redactor = log_format.LogRedactor(SecretRedactor(secrets), settings.message_text)
    add_context: list[Processor] = [structlog.stdlib.add_log_level, structlog.contextvars.merge_contextvars]
    console = (
        log_format.json_processors()
        if settings.format == "json"
        else log_format.text_processors(colors=sys.stderr.isatty())
    )
    formats: dict[logging.Handler, list[Processor]] = {logging.StreamHandler(): console}
    if file:
        formats[file] = log_format.json_processors()
    for handler, processors in formats.items():
        handler.setFormatter(
            structlog.stdlib.ProcessorFormatter(processors=[redactor, *processors], foreign_pre_chain=add_context)
        )
    logging.basicConfig(handlers=list(formats), level=max(level, logging.WARNING), force=True)
    for name in _SILENCED_LIBRARIES:
        logging.getLogger(name).setLevel(logging.CRITICAL)
    ours = logging.getLogger("threadhand")
    ours.setLevel(level)
    structlog.configure(
        processors=[*add_context, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=lambda *_: ours,
        wrapper_class=structlog.make_filtering_bound_logger(level),
    )


def configure_server(config: Config, secrets: Collection[str], replica: int = 1) -> None:
    """Set up logging as the config says. If this raises a `StartError`, nothing has changed.

    Each replica has a file of its own, because two processes can't rotate one file.
    """
    settings = config.settings.log
    file = None
    if settings.file:
        path = config.folder / settings.file.expanduser()
        if replica > 1:
            path = path.with_name(f"{path.stem}-{replica}{path.suffix}")
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            file = _PrivateLogFile(path, maxBytes=max(1, int(settings.max_megabytes * 1e6)), backupCount=settings.keep)
        except OSError as error:
            raise StartError(f"log.file: can't write to {path}: {error.strerror}") from None
    configure(secrets, logging.getLevelNamesMapping()[settings.level.upper()], settings, file)
    logging.captureWarnings(True)
