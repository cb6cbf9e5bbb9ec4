"""All of a room's events since the last sync: with the gap filled, and without what preceded the bot's invite."""

from channels.matrix.api import Json, MatrixApi

_PAGE = "100"
_PAGES_BACK_TO_INVITE = 10


async def new_events(api: MatrixApi, me: str, room_id: str, timeline: Json, since: str) -> list[Json]:
    events: list[Json] = timeline.get("events", [])
    earlier = timeline.get("prev_batch") if timeline.get("limited") else None
    if earlier:
        events = await _page(api, room_id, {"dir": "f", "from": since, "to": earlier}) + events

    # Someone who opens a DM writes at once, before the bot has joined, and expects an answer.
    if earlier and _last(events, me, "join") is not None and _last(events, me, "invite") is None:
        query = {"dir": "b", "from": earlier, "limit": _PAGE}
        older: list[Json] = []
        for _ in range(_PAGES_BACK_TO_INVITE):
            page = await api.call("GET", "rooms", room_id, "messages", query=query)
            older = page["chunk"][::-1] + older
            if _last(older, me, "invite") is not None or not page.get("end"):
                break
            query["from"] = page["end"]
        events = list({event["event_id"]: event for event in older + events}.values())

    invited, joined = _last(events, me, "invite"), _last(events, me, "join")
    return events[invited if invited is not None else joined or 0 :]


async def _page(api: MatrixApi, room_id: str, query: dict[str, str]) -> list[Json]:
    events: list[Json] = []
    while True:
        page = await api.call("GET", "rooms", room_id, "messages", query=query | {"limit": _PAGE})
        events += page["chunk"]
        if page.get("end") in (None, query["from"]):
            return events
        query = query | {"from": page["end"]}


def _last(events: list[Json], me: str, membership: str) -> int | None:
    """Where the bot's membership last became this. A change of name or picture does not count."""

    def became(event: Json) -> bool:
        before = event.get("unsigned", {}).get("prev_content", {}).get("membership")
        ours = event.get("type") == "m.room.member" and event.get("state_key") == me
        return ours and event["content"].get("membership") == membership != before

    return max((index for index, event in enumerate(events) if became(event)), default=None)
