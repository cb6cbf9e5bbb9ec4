"""Sends our log and the libraries' to standard error, and a server's to a rotated file too."""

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

# They log what we report ourselves in plainer words, or a line for each event that lacks its key.
_CHATTY = ("a2a", "acp", "nio", "mcp", "aiohttp.access")
_DEFAULTS = LogSettings()


class _File(RotatingFileHandler):
    failing = False

    def _open(self) -> io.TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600))

    def handleError(self, record: logging.LogRecord) -> None:
        """The library's own would print the record as it came, with its secrets."""
        if not self.failing:
            print(f"log.file: can't write to {self.baseFilename}, so lines are lost there", file=sys.stderr)
        self.failing = True


def configure(
    secrets: Collection[str], level: int = logging.INFO, settings: LogSettings = _DEFAULTS, file: _File | None = None
) -> None:
    clean = log_format.LogRedactor(SecretRedactor(secrets), settings.message_text)
    stamp: list[Processor] = [structlog.stdlib.add_log_level, structlog.contextvars.merge_contextvars]
    shown = (
        log_format.json_processors()
        if settings.format == "json"
        else log_format.text_processors(colors=sys.stderr.isatty())
    )
    shapes: dict[logging.Handler, list[Processor]] = {logging.StreamHandler(): shown}
    if file:
        shapes[file] = log_format.json_processors()
    for handler, shape in shapes.items():
        handler.setFormatter(structlog.stdlib.ProcessorFormatter(processors=[clean, *shape], foreign_pre_chain=stamp))
    logging.basicConfig(handlers=list(shapes), level=max(level, logging.WARNING), force=True)
    for name in _CHATTY:
        logging.getLogger(name).setLevel(logging.CRITICAL)
    ours = logging.getLogger("threadhand")
    ours.setLevel(level)
    structlog.configure(
        processors=[*stamp, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=lambda *_: ours,
        wrapper_class=structlog.make_filtering_bound_logger(level),
    )


def configure_server(config: Config, secrets: Collection[str], replica: int = 1) -> None:
    """Each replica has a file of its own, because two processes can't rotate one. A `StartError` changes nothing."""
    settings, file = config.settings.log, None
    if settings.file:
        path = config.folder / settings.file.expanduser()
        path = path.with_name(f"{path.stem}-{replica}{path.suffix}") if replica > 1 else path
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            file = _File(path, maxBytes=max(1, int(settings.max_megabytes * 1e6)), backupCount=settings.keep)
        except OSError as error:
            raise StartError(f"log.file: can't write to {path}: {error.strerror}") from None
    configure(secrets, logging.getLevelNamesMapping()[settings.level.upper()], settings, file)
    logging.captureWarnings(True)
