"""The console's usage page: tokens and cost by day, person and model. Only admins see everyone's."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from aiohttp import web

from bot.console.pages import Visitor
from storage import overview, usage
from storage.usage import Sum

SPANS = (7, 30, 90)
"""The periods, in days, that the page offers."""
DEFAULT_SPAN = 30
MOST_ROWS = 25


async def page(request: Visitor) -> web.Response:
    db = request.db
    span = request.number("days")
    if span not in SPANS:
        span = DEFAULT_SPAN
    today = datetime.fromtimestamp(request.now, ZoneInfo(request.services.config.settings.timezone))
    offset_seconds = int((today.utcoffset() or timedelta()).total_seconds())
    dates = [today.date() - timedelta(days_ago) for days_ago in reversed(range(span))]
    since = datetime.combine(dates[0], time(), today.tzinfo).timestamp()
    person = None if request.viewer.admin else request.services.users.key(request.viewer.person)

    by_day = {total.key: total for total in await db.read(usage.sums, since, "day", person, offset_seconds)}
    by_person = (await db.read(usage.sums, since, "person", person))[:MOST_ROWS]
    by_model = (await db.read(usage.sums, since, "model", person))[:MOST_ROWS]
    return await request.show(
        "usage",
        span=span,
        spans=SPANS,
        days=[by_day.get(str(date)) or Sum(str(date), 0, 0, 0, 0, 0) for date in dates],
        people=by_person,
        names=await db.read(overview.names, [total.key for total in by_person]),
        models=by_model,
    )
