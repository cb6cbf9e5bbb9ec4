"""Reads a message's blocks and attachments into `mrkdwn`, and collects their files and what can't be read.

Most of Block Kit is text objects inside containers, so the walk is generic, and also reads types that Slack adds later.
Only the types whose layout or ids carry meaning have a case of their own.
"""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from channels.slack.api import Json
from channels.slack.mrkdwn import TOKEN, escape, escape_brackets, unescape

MAX_DEPTH = 30

_TEXT_FIELDS = (
    *("pretext", "title", "rich_text_title", "subtitle", "label", "name", "caption", "text", "body", "description"),
    *("details", "snippet", "value", "output", "subtext", "hint", "status", "level", "fields", "blocks", "elements"),
    *("initial_value", "initial_date", "initial_time", "connected_identity", "connected_context", "alt_text"),
    *("author_name", "author_subname", "provider_name", "service_name", "footer"),
)
"""The fields whose strings people see, in reading order. In any other field, only nested objects are read."""
_LINK_OF = {"title": ("title_link", "title_url"), "author_name": ("author_link",)}
_LINK_FIELDS = ("url", "image_url", "thumb_url", "video_url", "audio_url", "auth_url", "join_url")
_NOT_SHOWN = {
    *("fallback", "confirm", "style", "column_settings", "dispatch_action_config", "filter", "icon", "slack_icon"),
    *("app_icon_urls", "workflow", "accessibility_label", "mrkdwn_in", "files", "message_blocks"),
}
_MAIN_FIELDS = ("pretext", "title", "text", "fields", "blocks")
"""An attachment with none of these is described only by its `fallback`."""
_EMPTY_BY_DESIGN = {"divider", "rich_text", "section", "context", "actions", "file_input"}
_CHOSEN_IDS = {"user": "@", "channel": "#", "conversation": "#"}
_STYLES = {"code": "`", "strike": "~", "italic": "_", "bold": "*"}
_NO_PREVIEW = "[no preview available]"


@dataclass
class BlockKitReader:
    """Reads the parts of one message."""

    files: list[Json] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """Each as plain words that follow "I could not read"."""
    people: dict[str, bool] = field(default_factory=dict)
    """The users whom rich text names, each with whether it does so outside code."""

    def read_body(self, text: str, blocks: list[Any]) -> str:
        """A person's `text` repeats their rich text, and an app's often sums up its blocks. Neither is given twice."""
        shown = [(each, self._read(each, 0)) for each in blocks]
        added = [written for each, written in shown if not (_type(each) == "rich_text" and _covers(text, written))]
        whole = _lines(*(written for _, written in shown))
        if not added:
            return text or whole
        if text.rstrip("…") in whole or (_words(text) and _covers(whole, text)):
            return whole
        return _lines(text, *added)

    def read_attachment(self, attachment: Json, depth: int = 0) -> str:
        if depth > MAX_DEPTH:
            return self.note_unreadable("content that is nested too deeply")
        # A forwarded message has its original's text, and again that original's blocks.
        originals = _objects([each.get("message") for each in _objects(attachment.get("message_blocks"))])
        files = [file for each in (attachment, *originals) for file in _objects(each.get("files"))]
        self.files += files
        if blocks := [block for each in originals for block in _objects(each.get("blocks"))]:
            attachment = attachment | {"text": self.read_body(_string(attachment.get("text")), blocks)}
        fallback = _string(attachment.get("fallback")).replace(_NO_PREVIEW, "")
        written = self._fields(attachment, 0)
        if not written or not (any(map(attachment.get, _MAIN_FIELDS)) or _covers(written, fallback)):
            written = _lines(fallback, written)
        inner = (
            self.read_attachment(one, depth + 1) for each in originals for one in _objects(each.get("attachments"))
        )
        written = _lines(written, *(each for each in inner if each not in written))
        address = _address(attachment.get("from_url") or attachment.get("app_unfurl_url"))
        if not (written or address or files):
            return self.note_unreadable("an attachment")
        return _lines(written, "" if address in written else address)

    def _read(self, value: Any, depth: int) -> str:
        if depth > MAX_DEPTH:
            return self.note_unreadable("content that is nested too deeply")
        if isinstance(value, list):
            return _lines(*(self._read(each, depth + 1) for each in value))
        if not isinstance(value, dict):
            return ""
        for read in (_leaf, self._rich_text, self._block, self._control):
            if (written := read(value, depth + 1)) is not None:
                return written
        written, kind = self._fields(value, depth + 1), _type(value)
        if not written and kind and kind not in _EMPTY_BY_DESIGN:
            written = self._read(value.get("fallback"), depth + 1) or _string(value.get("fallback"))
            return written or self.note_unreadable(f"content of the type {kind[:40]}")
        return written

    def _fields(self, value: Json, depth: int) -> str:
        lines = []
        for name in dict.fromkeys([*_TEXT_FIELDS, *value]):
            held = value.get(name)
            if isinstance(held, dict | list):
                written = "" if name in _NOT_SHOWN else self._read(held, depth)
            else:
                written = _string(held) if name in _TEXT_FIELDS else ""
            links = (_address(value.get(each)) for each in _LINK_OF.get(name, ()))
            lines.append(_with_link(written, next(filter(None, links), "")))
        return _lines(*lines, *(_address(value.get(each)) for each in _LINK_FIELDS))

    def _rich_text(self, value: Json, depth: int) -> str | None:
        runs = _objects(value.get("elements"))
        for run in runs:
            if _type(run) == "user" and (user := _string(run.get("user_id"))):
                is_code = _type(value) == "rich_text_preformatted" or _has_style(run.get("style"), "code")
                self.people[user] = self.people.get(user) or not is_code
        match _type(value):
            case "rich_text_section":
                return "".join(_styled(self._read(each, depth), each.get("style")) for each in runs)
            case "rich_text_preformatted":
                code = "".join(self._read(each, depth) for each in runs)
                return f"```{_string(value.get('language'))}\n{code}\n```"
            case "rich_text_quote":
                quoted = self._read(value | {"type": "rich_text_section"}, depth)
                return "\n".join(f"&gt; {line}" for line in quoted.split("\n"))
            case "rich_text_list":
                indent, ordered = "    " * min(_number(value.get("indent")), 8), value.get("style") == "ordered"
                items = enumerate(runs, _number(value.get("offset")) + 1)
                return _lines(*(f"{indent}{f'{n}.' if ordered else '•'} {self._read(run, depth)}" for n, run in items))
        return None

    def _block(self, value: Json, depth: int) -> str | None:
        match value:
            case {"type": "table" | "data_table", "rows": list(rows)}:
                cells = [[self._cell(each, depth) for each in (row if isinstance(row, list) else ())] for row in rows]
                return _lines(self._fields({"caption": value.get("caption")}, depth), _table(cells))
            case {"type": "data_visualization", "chart": dict(chart)}:
                return _lines(self._fields({"title": value.get("title")}, depth), _chart(chart))
            case {"type": "image"}:
                stored = value.get("slack_file") if isinstance(value.get("slack_file"), dict) else {}
                if file := _file_id(stored or {}):
                    self.files.append({"id": file, "name": _string(value.get("alt_text")) or "image"})
                label = self._fields({name: value.get(name) for name in ("title", "alt_text")}, depth)
                address = "" if file else _address(value.get("image_url") or (stored or {}).get("url"))
                return _with_link(f"[image: {_one_line(label)}]", address)
            case {"type": "file", "file": {"id": str()} as file}:
                self.files.append(file)
                return ""
            case {"type": "file" | "canvas" | "list_record", "file_id": str(file)}:
                label = _string(value.get("text") or value.get("label"))
                self.files.append({"id": file, "name": label or _type(value)})
                return _with_link(escape(label), _address(value.get("url")))
            case {"type": "file"}:
                return self.note_unreadable("a file that is stored outside Slack")
        return None

    def _control(self, value: Json, depth: int) -> str | None:
        """A button, an option or a picker. Its `value` and `name` are for the app, and nobody sees them."""
        kind = _type(value)
        if kind.endswith("button") or (not kind and "value" in value and ("text" in value or "url" in value)):
            label = _one_line(self._fields({name: value.get(name) for name in ("text", "description")}, depth))
            return _with_link(f"[{'button' if kind else 'option'}: {label}]", _address(value.get("url")))
        if kind.endswith(("select", "picker", "_input")) or kind in ("checkboxes", "radio_buttons", "overflow"):
            initial = {name: held for name, held in value.items() if name.startswith("initial_")}
            chosen = _lines(
                self._fields(initial, depth), *_chosen_ids(initial), _time(initial.get("initial_date_time"))
            )
            offered = self._fields({name: value[name] for name in value if name not in (*initial, "name")}, depth)
            return _lines(offered, f"chosen: {_one_line(chosen)}" if chosen else "")
        return None

    def _cell(self, cell: Any, depth: int) -> str:
        written = self._read(cell, depth) if isinstance(cell, dict | list) else escape(_string(cell))
        unpiped = re.sub(rf"{TOKEN.pattern}|\|", lambda found: found[0] if found[1] else r"\|", written.strip())
        return unpiped.replace("\n", escape("<br>"))

    def note_unreadable(self, what: str) -> str:
        self.unreadable.append(what)
        return f"[not readable: {escape(what)}]"


def _leaf(value: Json, _: int) -> str | None:
    """A text object, a table's cell, or an element of rich text."""
    label = escape(_string(value.get("text")))
    match value:
        case {"type": "text" | "raw_text"}:
            return label
        case {"type": "mrkdwn"}:
            return _string(value.get("text"))
        case {"type": "plain_text" | "markdown"}:
            return escape_brackets(_string(value.get("text")))
        case {"type": "raw_number"}:
            return label or _string(value.get("value"))
        case {"type": "user" | "canvas_user_mention", "user_id": str(user)}:
            return f"<@{user}>"
        case {"type": "channel", "channel_id": str(channel)}:
            return f"<#{channel}>"
        case {"type": "usergroup", "usergroup_id": str(group)}:
            return f"<!subteam^{group}>"
        case {"type": "team", "team_id": str(team)}:
            return f"@{team}"
        case {"type": "broadcast", "range": str(everyone)}:
            return f"<!{everyone}>"
        case {"type": "emoji", "name": str(name)}:
            return f":{name}:"
        case {"type": "date", "timestamp": at}:
            return _with_link(escape(_string(value.get("fallback"))) or _time(at), _address(value.get("url")))
        case {"type": "link" | "url" | "citation", "url": str(url)}:
            return f"<{escape(url).replace('|', '%7C')}|{label}>" if TOKEN.match(f"<{escape(url)}>") else escape(url)
        case {"type": str(kind), "url": str(url)} if kind.endswith("_mention"):
            return _with_link(label, _address(url))
        case {"type": "message_mention", "channel_id": str(channel), "message_ts": str(ts)}:
            return _with_link(label, _message_link(channel, ts))
        case {"type": "canvas_message_unfurl", "root_message_channel": str(channel), "root_message_ts": str(ts)}:
            return _message_link(channel, ts)
    return None


def _table(rows: list[list[str]]) -> str:
    width = max(map(len, rows), default=0)
    padded = [[*row, *[""] * (width - len(row))] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (*padded[:1], ["---"] * width, *padded[1:])) if width else ""


def _chart(chart: Json) -> str:
    """The figures behind a chart, with a line for each series."""
    axes = next(iter(_objects([chart.get("axis_config")])), {})
    lines = [f"[{_type(chart)} chart]", *(f"{a}: {axes[f'{a}_label']}" for a in "xy" if axes.get(f"{a}_label"))]
    for series in [{"data": chart.get("segments")}, *_objects(chart.get("series"))]:
        points = (
            f"{_string(each.get('label'))} = {_string(each.get('value'))}" for each in _objects(series.get("data"))
        )
        lines.append(": ".join(filter(None, (_string(series.get("name")), ", ".join(points)))))
    return escape(_lines(*lines))


def _chosen_ids(initial: Json) -> list[str]:
    return [
        f"<{sign}{each}>"
        for kind, sign in _CHOSEN_IDS.items()
        for held in (initial.get(f"initial_{kind}"), initial.get(f"initial_{kind}s"))
        for each in (held if isinstance(held, list) else [held])
        if isinstance(each, str)
    ]


def _styled(run: str, style: Any) -> str:
    for name, mark in _STYLES.items():
        if _has_style(style, name) and run.strip():
            run = f"{mark}{run}{mark}"
    return run


def _has_style(style: Any, name: str) -> bool:
    return isinstance(style, dict) and bool(style.get(name))


def _covers(text: str, other: str) -> bool:
    """Whether `text` has every word of `other`, whatever their markup."""
    return _words(other) <= _words(text)


def _words(text: str) -> set[str]:
    without_markup = re.sub(r"^[ \t]*(?:\w{1,4}\. |```\w+$)", "", unescape(text), flags=re.MULTILINE)
    return set(re.findall(r"[^\W_]+", without_markup))


def _file_id(stored: Json) -> str:
    in_url = re.search(r"[/-](F[A-Z0-9]+)/", _string(stored.get("url")))
    return _string(stored.get("id")) or (in_url[1] if in_url else "")


def _message_link(channel: str, ts: str) -> str:
    return f"https://slack.com/archives/{channel}/p{ts.replace('.', '')}"


def _with_link(label: str, address: str) -> str:
    return f"{label} ({address})" if label and address else label or address


def _address(url: Any) -> str:
    return _string(url).replace("<", "&lt;").replace(">", "&gt;")


def _time(seconds: Any) -> str:
    valid = 0 < _number(seconds) < 2**37
    return f"{datetime.fromtimestamp(_number(seconds), UTC):%Y-%m-%d %H:%M} UTC" if valid else ""


def _type(value: Any) -> str:
    return _string(value.get("type")) if isinstance(value, dict) else ""


def _objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _string(value: Any) -> str:
    return str(value) if isinstance(value, str | int | float) else ""


def _number(value: Any) -> int:
    return value if isinstance(value, int) else int(value) if isinstance(value, str) and value.isdecimal() else 0


def _one_line(text: str) -> str:
    return ", ".join(dict.fromkeys(text.split("\n")))


def _lines(*lines: str) -> str:
    return "\n".join(filter(None, lines))
