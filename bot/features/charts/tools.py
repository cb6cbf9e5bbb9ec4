"""The tool `chart`, which draws a chart and posts it in the thread."""

import asyncio
import json
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from agent.files.names import png_name
from agent.tools.base import Tool, ToolError
from agent.tools.decorator import tool
from agent.util.formatting import one_line
from agent.util.subprocesses import SubprocessError, run_module
from bot.features.charts import matplotlib_child
from storage.files.blobs import BlobStore
from storage.records import StoredFile

MAX_PARALLEL_CHARTS = 2
TIMEOUT_SECONDS = 60


def chart_tool(blobs: BlobStore, cache: Path) -> Tool:
    """Return the tool. `cache` is the folder in which matplotlib keeps its list of fonts."""
    slots = asyncio.Semaphore(MAX_PARALLEL_CHARTS)

    @tool(read_only=True)
    async def chart(
        kind: Literal["line", "bar", "scatter", "pie"],
        title: str,
        x: Annotated[list[float | str], Field(min_length=1, max_length=2000)],
        series: Annotated[
            dict[str, list[float | None]],
            Field(min_length=1, max_length=10, description="Each name's value at each x."),
        ],
        x_label: str = "",
        y_label: str = "",
    ) -> StoredFile:
        """Draw a chart, and post it in the thread."""
        if not find_spec("matplotlib"):
            raise ToolError("Charts need an extra: `pip install '.[charts]'`, as docs/install.md#extras says.")
        for name, values in series.items():
            if len(values) != len(x):
                raise ToolError(f"x has {len(x)} values, and {name} has {len(values)}. Use null for a gap.")
        if kind == "pie" and len(series) > 1:
            raise ToolError("A pie shows one series.")
        specification = {
            "kind": kind,
            "x": [one_line(value, 40) if isinstance(value, str) else value for value in x],
            "title": one_line(title, 150),
            "x_label": one_line(x_label, 80),
            "y_label": one_line(y_label, 60),
            "series": series,
        }
        stdin = json.dumps(specification).encode()
        try:
            async with slots:
                picture = await run_module(
                    matplotlib_child.__name__, "drawing it", TIMEOUT_SECONDS, str(cache), stdin=stdin
                )
        except SubprocessError as error:
            raise ToolError(f"No chart was posted: {error}.") from None
        blob = await asyncio.to_thread(blobs.put, picture)
        return StoredFile(png_name(title, "chart"), "image/png", len(picture), blob)

    return chart
