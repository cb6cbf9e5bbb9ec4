"""`threadhand mcp import`."""

import codecs
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from bot.cli.launch import ConfigOption
from bot.config import DEFAULT_FILE
from bot.mcp_import.appending import servers_present, variables_set, with_tables, with_variables
from bot.mcp_import.reading import UnusableError, servers_in
from bot.mcp_import.servers import plan

mcp = typer.Typer(name="mcp", no_args_is_help=True, help="Set up MCP servers.")
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be", b"": "utf-8"}


@mcp.command("import")
def import_servers(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A .mcp.json, or VS Code's mcp.json.")],
    config: ConfigOption = None,
) -> None:
    """Add the servers of a .mcp.json to the config. Their secrets go to the .env beside it."""
    config = config or DEFAULT_FILE
    dotenv = config.parent / ".env"
    with _about(file):
        servers = servers_in(_read(file)[1])
    with _about(config):
        config_mark, config_text = _read(config) if config.exists() else (b"", "")
        present = servers_present(config_text)
    with _about(Path(".env")):
        known = variables_set(_read(Path(".env"))[1]) if Path(".env").is_file() else {}
    with _about(dotenv):
        dotenv_mark, dotenv_text = _read(dotenv) if dotenv.exists() else (b"", "")
    known |= variables_set(dotenv_text) | dict(os.environ)

    folder = file.parent.resolve()
    # An editor keeps the file in a folder of its own, inside the workspace.
    planned = plan(servers, folder.parent if folder.name in (".vscode", ".cursor") else folder, present, known)
    if planned.tables:
        with _about(config):
            config_text = with_tables(config_text, planned.tables)
        # The secrets first: a config that names a variable that is not there would keep the bot from starting.
        if planned.secrets:
            with _about(dotenv):
                _write(dotenv, dotenv_mark, with_variables(dotenv_text, planned.secrets), private=True)
        with _about(config):
            _write(config, config_mark, config_text, private=False)

    for note in planned.notes:
        print(note)
    if planned.secrets:
        print(f"Put secrets in {dotenv}, which belongs in no repository: {', '.join(planned.secrets)}.")
    if unset := planned.unset(known):
        print(f"Still unset: {', '.join(unset)}. Export each, or put it in {dotenv}, or the bot will not start.")
    print(f"Wrote {config}. Restart the bot to use it." if planned.tables else "Nothing was changed.")


@contextmanager
def _about(path: Path) -> Iterator[None]:
    try:
        yield
    except (UnusableError, OSError) as error:
        print(f"{path}: {error.strerror if isinstance(error, OSError) else error}", file=sys.stderr)
        raise typer.Exit(2) from None


def _read(path: Path) -> tuple[bytes, str]:
    """The byte order mark and the text, from which the same bytes can be written again."""
    raw = path.read_bytes()
    mark = next(mark for mark in _MARKS if raw.startswith(mark))
    try:
        return mark, raw.removeprefix(mark).decode(_MARKS[mark])
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UnusableError(f"line {line} is not UTF-8; save the file as UTF-8") from None


def _write(path: Path, mark: bytes, text: str, *, private: bool) -> None:
    path = path.resolve()  # A link stays a link.
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, partial = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.")  # With mode 0600.
    try:
        with os.fdopen(handle, "wb") as written:
            written.write(mark + text.encode(_MARKS[mark]))
            written.flush()
            os.fsync(handle)
        if path.exists():
            with suppress(PermissionError):  # After sudo, the bot's own user must still be able to read it.
                os.chown(partial, path.stat().st_uid, path.stat().st_gid)
            if not private:
                shutil.copymode(path, partial)
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)
