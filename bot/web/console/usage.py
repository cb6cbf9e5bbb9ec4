"""The console's usage page: tokens and cost by day, person and model. Only admins see everyone's."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from aiohttp import web

from bot.web.console.pages import PageRequest
from storage.queries import usage
from storage.queries.usage import UsageTotal
from storage.reports import overview

SPANS = (7, 30, 90)
"""The periods, in days, that the page offers."""
DEFAULT_SPAN = 30
MAX_ROWS = 25


async def usage_page(request: PageRequest) -> web.Response:
    db = request.db
    span = request.int_parameter("days")
    if span not in SPANS:
        span = DEFAULT_SPAN
    today = datetime.fromtimestamp(request.now, ZoneInfo(request.services.config.settings.timezone))
    offset_seconds = int((today.utcoffset() or timedelta()).total_seconds())
    dates = [today.date() - timedelta(days_ago) for days_ago in reversed(range(span))]
    since = datetime.combine(dates[0], time(), today.tzinfo).timestamp()
    person = None if request.principal.admin else request.services.directory.person_key(request.principal.person)

    by_day = {total.key: total for total in await db.read(usage.totals, since, "day", person, offset_seconds)}
    by_person = (await db.read(usage.totals, since, "person", person))[:MAX_ROWS]
    by_model = (await db.read(usage.totals, since, "model", person))[:MAX_ROWS]
    return await request.render(
        "usage",
        span=span,
        spans=SPANS,
        days=[by_day.get(str(date)) or _no_usage(str(date)) for date in dates],
        people=by_person,
        names=await db.read(overview.display_names, [total.key for total in by_person]),
        models=by_model,
    )


def _no_usage(key: str) -> UsageTotal:
    return UsageTotal(key=key, calls=0, input_tokens=0, cached_tokens=0, output_tokens=0, usd=0)
