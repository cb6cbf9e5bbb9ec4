"""Queries a search engine, SearXNG or Brave, and formats its results for the model."""

import html
import json
import re
from typing import Any

import aiohttp
from yarl import URL

from agent.net.page_fetcher import TIMEOUT_SECONDS, read_up_to
from agent.net.proxies import ProxyError, http_session
from agent.net.settings import BRAVE, SearchSettings
from agent.tools.base import ResultWithFacts, ToolError
from agent.util.formatting import one_line
from storage.records import ResultFacts

MAX_RESULTS = 8
_MAX_BYTES = 5_000_000
_RESULT_URL = re.compile(r"https?://\S{1,2000}")
_ADVICE = {
    ("searxng", 403): "An operator can add json to search.formats in its settings.",
    ("brave", 401): "An operator should check web.search.api_key.",
    ("brave", 422): "An operator should check web.search.api_key.",
}


async def search_web(query: str, settings: SearchSettings) -> ResultWithFacts:
    """Return the title, the URL and a snippet of each result, with the URLs as facts. Raises `ToolError`."""
    try:
        body = await _request(query, settings)
        results = (body.get("web") or {}).get("results", ()) if settings.provider == "brave" else body["results"]
        usable = [result for result in results if _RESULT_URL.fullmatch(str(result.get("url")))][:MAX_RESULTS]
        entries = [_format_result(result) for result in usable]
    except ProxyError as error:
        raise ToolError(f"The search engine can't be reached: {error}.") from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise ToolError(f"The search engine can't be reached ({type(error).__name__}).") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ToolError(f"The search engine's answer is not that of {settings.provider}.") from None
    if not entries and body.get("unresponsive_engines"):
        raise ToolError("The search engine got no answer from its own sources. Try again later.")
    urls = tuple(result["url"] for result in usable)
    return ResultWithFacts("\n\n".join(entries) or "Nothing was found.", ResultFacts(names=urls))


async def _request(query: str, settings: SearchSettings) -> Any:
    base = URL(str(settings.url or BRAVE))
    headers = {"Accept": "application/json"}
    if settings.provider == "brave" and settings.api_key:
        url = (base / "res/v1/web/search") % {"q": query, "count": MAX_RESULTS}
        headers["X-Subscription-Token"] = settings.api_key.get_secret_value()
    else:
        url = (base if base.name == "search" else base / "search") % {"q": query, "format": "json"}
    async with (
        http_session(url, timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)) as http,
        http.get(url, headers=headers, allow_redirects=False) as response,
    ):
        if response.status != 200:
            advice = _ADVICE.get((settings.provider, response.status), "")
            raise ToolError(f"The search engine answered with status {response.status}. {advice}".strip())
        body, _ = await read_up_to(response, _MAX_BYTES)
        return json.loads(body)


def _format_result(result: dict[str, Any]) -> str:
    title = _plain_line(result.get("title"))
    snippet = _plain_line(result.get("content") or result.get("description"))
    return f"Title: {title}\nURL: {result['url']}\nSnippet: {snippet}"


def _plain_line(highlighted: object) -> str:
    return one_line(html.unescape(re.sub(r"</?(strong|b|em)>", "", str(highlighted or ""))), 400)
