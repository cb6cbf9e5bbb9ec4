"""Completes a room's timeline from a sync, which the server cuts short if there are many new events."""

from channels.matrix.api import Json, MatrixApi

_PAGE_SIZE = "100"
_PAGES_BACK_TO_INVITE = 10


async def new_events(api: MatrixApi, me: str, room_id: str, timeline: Json, since: str) -> list[Json]:
    """Return all of a room's events since the last sync, except those from before the bot was invited."""
    events: list[Json] = timeline.get("events", [])
    gap_end = timeline.get("prev_batch") if timeline.get("limited") else None
    if gap_end:
        events = await _fetch_all_pages(api, room_id, {"dir": "f", "from": since, "to": gap_end}) + events

    # Someone who opens a DM writes at once, before the bot has joined, and expects an answer.
    if gap_end and _last_change_to(events, me, "join") is not None and _last_change_to(events, me, "invite") is None:
        query = {"dir": "b", "from": gap_end, "limit": _PAGE_SIZE}
        older: list[Json] = []
        for _ in range(_PAGES_BACK_TO_INVITE):
            page = await api.call("GET", "rooms", room_id, "messages", query=query)
            older = page["chunk"][::-1] + older
            if _last_change_to(older, me, "invite") is not None or not page.get("end"):
                break
            query["from"] = page["end"]
        events = list({event["event_id"]: event for event in older + events}.values())

    invited = _last_change_to(events, me, "invite")
    joined = _last_change_to(events, me, "join")
    return events[invited if invited is not None else joined or 0 :]


async def _fetch_all_pages(api: MatrixApi, room_id: str, query: dict[str, str]) -> list[Json]:
    events: list[Json] = []
    while True:
        page = await api.call("GET", "rooms", room_id, "messages", query=query | {"limit": _PAGE_SIZE})
        events += page["chunk"]
        if page.get("end") in (None, query["from"]):
            return events
        query = query | {"from": page["end"]}


def _last_change_to(events: list[Json], me: str, membership: str) -> int | None:
    """Return the index at which the bot's membership last became this. A new name or picture does not count."""

    def became(event: Json) -> bool:
        before = event.get("unsigned", {}).get("prev_content", {}).get("membership")
        ours = event.get("type") == "m.room.member" and event.get("state_key") == me
        return ours and event["content"].get("membership") == membership != before

    return max((index for index, event in enumerate(events) if became(event)), default=None)
