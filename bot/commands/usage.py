"""The command that tells what the models have cost."""

from collections.abc import Iterator

from agent.permissions.budgets import format_dollars
from agent.util.formatting import escape_markdown
from bot.bridge.visit import Visit
from storage.queries import usage as stored
from storage.records import Spending


def usage(visit: Visit, _: str) -> None:
    budgets, directory, places = visit.services.setup.budgets, visit.services.directory, visit.prepared.places
    scopes = {"You": stored.scope_of("user", directory.person_key(visit.person))}
    if not visit.direct:
        scopes["This place"] = stored.scope_of("place", places[0])
    if directory.is_admin(visit.person):
        scopes["Everyone"] = stored.EVERYONE
    lines = [line for who, scope in scopes.items() for line in _spending(visit, who, scope)]
    lines += [
        f"- {escape_markdown(each.title)}: **{int(each.share * 100)}% used.** {each.describe_reset(visit.now)}"
        for each in budgets.statuses(visit.conn, visit.person, places, visit.now)
    ]
    visit.whisper("\n".join(lines))


def _spending(visit: Visit, who: str, scope: str) -> Iterator[str]:
    today = visit.services.setup.budgets.today(visit.now)
    day, month = (
        _in_words(stored.spent(visit.conn, scope, since.isoformat())) for since in (today, today.replace(day=1))
    )
    if day == month:
        yield f"- **{who}, today and this month:** {day}"
    else:
        yield from (f"- **{who}, today:** {day}", f"- **{who}, this month:** {month}")


def _in_words(spent: Spending) -> str:
    if not spent.calls:
        return "nothing"
    cached = f" ({spent.cached_tokens:,} cached)" if spent.cached_tokens else ""
    calls = "1 call" if spent.calls == 1 else f"{spent.calls:,} calls"
    cost = format_dollars(spent.usd)
    if spent.unpriced:
        cost = f"{cost}, not counting {spent.unpriced:,} of no known price" if spent.usd else "at no known price"
    return f"{spent.tokens:,} tokens{cached} in {calls}, {cost}"
