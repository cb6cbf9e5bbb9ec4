"""The `python` tool, which runs code in a restricted interpreter and so needs no system sandbox."""

import asyncio
import json
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from agent.files.text_decoder import decode_text
from agent.matching.resources import GuardedResource
from agent.projects.workdir_manager import WorkdirManager
from agent.sandbox.confined_folder import ConfinedFolder, normalise_path
from agent.tools.base import Caller, Tool, ToolError, TransactionContext
from agent.tools.decorator import tool
from agent.util import subprocesses
from bot.features.project_tools import monty_child

MAX_CONCURRENT_RUNS = 4
MAX_FILE_BYTES = 10_000_000
"""The limit for all files of one call together."""


def python_tool(workdirs: WorkdirManager) -> Tool:
    """Build the tool. Each call runs in a new child process."""
    slots = asyncio.Semaphore(MAX_CONCURRENT_RUNS)

    def opens(context: TransactionContext, code: str, files: list[str]) -> list[GuardedResource]:
        return [resource for path in files for resource in workdirs.locate(context).resources(path)]

    @tool(read_only=True, judged_as=_with_normalised_paths, opens=opens)
    async def python(
        caller: Caller,
        code: str,
        files: Annotated[
            list[str], Field(max_length=20, description="Paths whose text the code gets as files[path].")
        ] = [],  # noqa: B006
    ) -> str:
        """Run Python for arithmetic and data work, and get what it prints. No state is kept. It has math, statistics,
        decimal, datetime, json, csv, re, collections and itertools, but no packages, open, io, yield or network."""
        async with slots:
            texts = (
                await asyncio.to_thread(_read_texts, await workdirs.open_for_call(caller, files), files)
                if files
                else {}
            )
            request = json.dumps({"code": code, "files": texts}).encode()
            try:
                output = await subprocesses.run_module(
                    monty_child.__name__, "running the code", monty_child.TIMEOUT_SECONDS + 10, stdin=request
                )
            except subprocesses.SubprocessError as error:
                raise ToolError(str(error)) from None
        return output.decode() or "It printed nothing."

    return python


def _with_normalised_paths(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    return {**arguments, "files": [normalise_path(path) for path in arguments.get("files", ())]}


def _read_texts(folder: ConfinedFolder, paths: list[str]) -> dict[str, str]:
    texts = {}
    bytes_left = MAX_FILE_BYTES
    for path in paths:
        data, size = folder.read(path, bytes_left)
        bytes_left -= size
        if bytes_left < 0:
            raise ToolError(f"With {path}, the files are over the limit of {MAX_FILE_BYTES:,} bytes.")
        text = decode_text(data)
        if text is None:
            raise ToolError(f"{path} is no text.")
        texts[path] = text
    return texts
