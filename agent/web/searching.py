"""Asks a search engine, and lists its results so that their URLs can be found again."""

import html
import json
import re
from typing import Any

import aiohttp
from yarl import URL

from agent.tools.contract import ToolError
from agent.web.fetching import SECONDS, read_up_to
from agent.web.proxies import ProxyError, http_session
from agent.web.settings import BRAVE, SearchSettings
from agent.wording import one_line

MOST_RESULTS = 8
_MAX_BYTES = 5_000_000
_ADVICE = {
    ("searxng", 403): "An operator can add json to search.formats in its settings.",
    ("brave", 401): "An operator should check web.search.api_key.",
    ("brave", 422): "An operator should check web.search.api_key.",
}


async def search(query: str, settings: SearchSettings) -> str:
    base, brave = URL(str(settings.url or BRAVE)), settings.provider == "brave"
    headers = {"Accept": "application/json"}
    if brave and settings.api_key:
        url = (base / "res/v1/web/search") % {"q": query, "count": MOST_RESULTS}
        headers["X-Subscription-Token"] = settings.api_key.get_secret_value()
    else:
        url = (base if base.name == "search" else base / "search") % {"q": query, "format": "json"}
    try:
        async with (
            http_session(url, timeout=aiohttp.ClientTimeout(SECONDS)) as http,
            http.get(url, headers=headers, allow_redirects=False) as response,
        ):
            if response.status != 200:
                advice = _ADVICE.get((settings.provider, response.status), "")
                raise ToolError(f"The search engine answered with status {response.status}. {advice}".strip())
            found = json.loads((await read_up_to(response, _MAX_BYTES))[0])
        results = (found.get("web") or {}).get("results", ()) if brave else found["results"]
        rows = [_row(each) for each in results if re.fullmatch(r"https?://\S{1,2000}", str(each.get("url")))]
    except ProxyError as error:
        raise ToolError(f"The search engine can't be reached: {error}.") from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise ToolError(f"The search engine can't be reached ({type(error).__name__}).") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ToolError(f"The search engine's answer is not that of {settings.provider}.") from None
    if not rows and found.get("unresponsive_engines"):
        raise ToolError("The search engine got no answer from its own sources. Try again later.")
    return "\n\n".join(rows[:MOST_RESULTS]) or "Nothing was found."


def urls_in(result: str) -> list[str]:
    """Not one in a title or a snippet, which may only echo the query."""
    return re.findall(r"^URL: (\S+)$", result, re.MULTILINE)


def _row(result: dict[str, Any]) -> str:
    title, snippet = (
        one_line(html.unescape(re.sub(r"</?(strong|b|em)>", "", str(text or ""))), 400)
        for text in (result.get("title"), result.get("content") or result.get("description"))
    )
    return f"Title: {title}\nURL: {result['url']}\nSnippet: {snippet}"
