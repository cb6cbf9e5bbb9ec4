"""Converts a message's blocks and attachments to `mrkdwn`, and collects their files and what can't be read.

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
_LINK_FIELDS_FOR = {"title": ("title_link", "title_url"), "author_name": ("author_link",)}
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
    """Reads the blocks and attachments of one message. Its fields collect what it meets along the way."""

    files: list[Json] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """The parts that could not be read. Each is a phrase that follows "I could not read"."""
    people: dict[str, bool] = field(default_factory=dict)
    """The users whom the rich text mentions, each with whether a mention is outside code."""

    def read_body(self, text: str, blocks: list[Any]) -> str:
        """Combine a message's `text` and its blocks, without saying anything twice.

        A person's `text` repeats their rich text, and an app's `text` often sums up its blocks.
        """
        contents = [(block, self._read(block, 0)) for block in blocks]
        added = [
            content
            for block, content in contents
            if not (_type_of(block) == "rich_text" and _has_all_words(text, content))
        ]
        whole = _join_lines(*(content for _, content in contents))
        if not added:
            return text or whole
        if text.rstrip("…") in whole or (_words(text) and _has_all_words(whole, text)):
            return whole
        return _join_lines(text, *added)

    def read_attachment(self, attachment: Json, depth: int = 0) -> str:
        """Read a legacy attachment, which is also how Slack delivers a forwarded message and a link's preview."""
        if depth > MAX_DEPTH:
            return self.note_unreadable("content that is nested too deeply")
        # A forwarded message has its original's text, and also that original's blocks.
        originals = _as_objects([block.get("message") for block in _as_objects(attachment.get("message_blocks"))])
        files = [file for holder in (attachment, *originals) for file in _as_objects(holder.get("files"))]
        self.files += files
        blocks = [block for original in originals for block in _as_objects(original.get("blocks"))]
        if blocks:
            attachment = attachment | {"text": self.read_body(_as_string(attachment.get("text")), blocks)}

        content = self._read_fields(attachment, 0)
        fallback = _as_string(attachment.get("fallback")).replace(_NO_PREVIEW, "")
        has_main_field = any(map(attachment.get, _MAIN_FIELDS))
        if not content or not (has_main_field or _has_all_words(content, fallback)):
            content = _join_lines(fallback, content)

        nested = [inner for original in originals for inner in _as_objects(original.get("attachments"))]
        nested_contents = [self.read_attachment(inner, depth + 1) for inner in nested]
        content = _join_lines(content, *(text for text in nested_contents if text not in content))
        address = _escape_url(attachment.get("from_url") or attachment.get("app_unfurl_url"))
        if not (content or address or files):
            return self.note_unreadable("an attachment")
        return _join_lines(content, "" if address in content else address)

    def _read(self, value: Any, depth: int) -> str:
        """Read any value. Each specific reader returns None for a type that is not its own."""
        if depth > MAX_DEPTH:
            return self.note_unreadable("content that is nested too deeply")
        if isinstance(value, list):
            return _join_lines(*(self._read(item, depth + 1) for item in value))
        if not isinstance(value, dict):
            return ""
        for read in (_read_leaf, self._read_rich_text, self._read_block, self._read_control):
            if (content := read(value, depth + 1)) is not None:
                return content
        content = self._read_fields(value, depth + 1)
        kind = _type_of(value)
        if not content and kind and kind not in _EMPTY_BY_DESIGN:
            content = self._read(value.get("fallback"), depth + 1) or _as_string(value.get("fallback"))
            return content or self.note_unreadable(f"content of the type {kind[:40]}")
        return content

    def _read_fields(self, value: Json, depth: int) -> str:
        """Read an object of any type, by its visible fields and its links."""
        lines = []
        for name in dict.fromkeys([*_TEXT_FIELDS, *value]):
            field_value = value.get(name)
            if isinstance(field_value, dict | list):
                content = "" if name in _NOT_SHOWN else self._read(field_value, depth)
            else:
                content = _as_string(field_value) if name in _TEXT_FIELDS else ""
            links = (_escape_url(value.get(link_field)) for link_field in _LINK_FIELDS_FOR.get(name, ()))
            lines.append(_with_link(content, next(filter(None, links), "")))
        return _join_lines(*lines, *(_escape_url(value.get(link_field)) for link_field in _LINK_FIELDS))

    def _read_rich_text(self, value: Json, depth: int) -> str | None:
        runs = _as_objects(value.get("elements"))
        for run in runs:
            if _type_of(run) == "user" and (user := _as_string(run.get("user_id"))):
                is_code = _type_of(value) == "rich_text_preformatted" or _has_style(run.get("style"), "code")
                self.people[user] = self.people.get(user) or not is_code
        match _type_of(value):
            case "rich_text_section":
                return "".join(_apply_style(self._read(element, depth), element.get("style")) for element in runs)
            case "rich_text_preformatted":
                code = "".join(self._read(element, depth) for element in runs)
                return f"```{_as_string(value.get('language'))}\n{code}\n```"
            case "rich_text_quote":
                quoted = self._read(value | {"type": "rich_text_section"}, depth)
                return "\n".join(f"&gt; {line}" for line in quoted.split("\n"))
            case "rich_text_list":
                indent = "    " * min(_as_number(value.get("indent")), 8)
                ordered = value.get("style") == "ordered"
                items = enumerate(runs, _as_number(value.get("offset")) + 1)
                return _join_lines(
                    *(f"{indent}{f'{n}.' if ordered else '•'} {self._read(run, depth)}" for n, run in items)
                )
        return None

    def _read_block(self, value: Json, depth: int) -> str | None:
        match value:
            case {"type": "table" | "data_table", "rows": list(rows)}:
                cells = [
                    [self._read_cell(cell, depth) for cell in (row if isinstance(row, list) else ())] for row in rows
                ]
                return _join_lines(self._read_fields({"caption": value.get("caption")}, depth), _format_table(cells))
            case {"type": "data_visualization", "chart": dict(chart)}:
                return _join_lines(self._read_fields({"title": value.get("title")}, depth), _format_chart(chart))
            case {"type": "image"}:
                stored = value.get("slack_file") if isinstance(value.get("slack_file"), dict) else {}
                if file := _file_id(stored or {}):
                    self.files.append({"id": file, "name": _as_string(value.get("alt_text")) or "image"})
                label = self._read_fields({name: value.get(name) for name in ("title", "alt_text")}, depth)
                address = "" if file else _escape_url(value.get("image_url") or (stored or {}).get("url"))
                return _with_link(f"[image: {_one_line(label)}]", address)
            case {"type": "file", "file": {"id": str()} as file}:
                self.files.append(file)
                return ""
            case {"type": "file" | "canvas" | "list_record", "file_id": str(file)}:
                label = _as_string(value.get("text") or value.get("label"))
                self.files.append({"id": file, "name": label or _type_of(value)})
                return _with_link(escape(label), _escape_url(value.get("url")))
            case {"type": "file"}:
                return self.note_unreadable("a file that is stored outside Slack")
        return None

    def _read_control(self, value: Json, depth: int) -> str | None:
        """Read a button, an option or a picker. Its `value` and `name` are left out, because only the app sees them."""
        kind = _type_of(value)
        if kind.endswith("button") or (not kind and "value" in value and ("text" in value or "url" in value)):
            label = _one_line(self._read_fields({name: value.get(name) for name in ("text", "description")}, depth))
            return _with_link(f"[{'button' if kind else 'option'}: {label}]", _escape_url(value.get("url")))
        if kind.endswith(("select", "picker", "_input")) or kind in ("checkboxes", "radio_buttons", "overflow"):
            initial = {name: field_value for name, field_value in value.items() if name.startswith("initial_")}
            chosen = _join_lines(
                self._read_fields(initial, depth), *_chosen_ids(initial), _format_time(initial.get("initial_date_time"))
            )
            offered = self._read_fields({name: value[name] for name in value if name not in (*initial, "name")}, depth)
            return _join_lines(offered, f"chosen: {_one_line(chosen)}" if chosen else "")
        return None

    def _read_cell(self, cell: Any, depth: int) -> str:
        content = self._read(cell, depth) if isinstance(cell, dict | list) else escape(_as_string(cell))
        escaped = re.sub(rf"{TOKEN.pattern}|\|", lambda match: match[0] if match[1] else r"\|", content.strip())
        return escaped.replace("\n", escape("<br>"))

    def note_unreadable(self, what: str) -> str:
        """Record a part that can't be read, and return the placeholder that stands for it in the text."""
        self.unreadable.append(what)
        return f"[not readable: {escape(what)}]"


def _read_leaf(value: Json, _: int) -> str | None:
    """Read a text object, a table's cell, or an element of rich text."""
    label = escape(_as_string(value.get("text")))
    match value:
        case {"type": "text" | "raw_text"}:
            return label
        case {"type": "mrkdwn"}:
            return _as_string(value.get("text"))
        case {"type": "plain_text" | "markdown"}:
            return escape_brackets(_as_string(value.get("text")))
        case {"type": "raw_number"}:
            return label or _as_string(value.get("value"))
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
            return _with_link(
                escape(_as_string(value.get("fallback"))) or _format_time(at), _escape_url(value.get("url"))
            )
        case {"type": "link" | "url" | "citation", "url": str(url)}:
            return f"<{escape(url).replace('|', '%7C')}|{label}>" if TOKEN.match(f"<{escape(url)}>") else escape(url)
        case {"type": str(kind), "url": str(url)} if kind.endswith("_mention"):
            return _with_link(label, _escape_url(url))
        case {"type": "message_mention", "channel_id": str(channel), "message_ts": str(ts)}:
            return _with_link(label, _message_link(channel, ts))
        case {"type": "canvas_message_unfurl", "root_message_channel": str(channel), "root_message_ts": str(ts)}:
            return _message_link(channel, ts)
    return None


def _format_table(rows: list[list[str]]) -> str:
    width = max(map(len, rows), default=0)
    padded = [[*row, *[""] * (width - len(row))] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (*padded[:1], ["---"] * width, *padded[1:])) if width else ""


def _format_chart(chart: Json) -> str:
    """Return the figures behind a chart, with a line for each series."""
    axes = next(iter(_as_objects([chart.get("axis_config")])), {})
    lines = [
        f"[{_type_of(chart)} chart]",
        *(f"{axis}: {axes[f'{axis}_label']}" for axis in "xy" if axes.get(f"{axis}_label")),
    ]
    for series in [{"data": chart.get("segments")}, *_as_objects(chart.get("series"))]:
        points = (
            f"{_as_string(point.get('label'))} = {_as_string(point.get('value'))}"
            for point in _as_objects(series.get("data"))
        )
        lines.append(": ".join(filter(None, (_as_string(series.get("name")), ", ".join(points)))))
    return escape(_join_lines(*lines))


def _chosen_ids(initial: Json) -> list[str]:
    """Return a token for each person or place that is preselected in a picker."""
    return [
        f"<{sign}{chosen}>"
        for kind, sign in _CHOSEN_IDS.items()
        for field_value in (initial.get(f"initial_{kind}"), initial.get(f"initial_{kind}s"))
        for chosen in (field_value if isinstance(field_value, list) else [field_value])
        if isinstance(chosen, str)
    ]


def _apply_style(run: str, style: Any) -> str:
    for name, mark in _STYLES.items():
        if _has_style(style, name) and run.strip():
            run = f"{mark}{run}{mark}"
    return run


def _has_style(style: Any, name: str) -> bool:
    return isinstance(style, dict) and bool(style.get(name))


def _has_all_words(text: str, other: str) -> bool:
    """Return whether `text` has every word of `other`, whatever their markup."""
    return _words(other) <= _words(text)


def _words(text: str) -> set[str]:
    without_markup = re.sub(r"^[ \t]*(?:\w{1,4}\. |```\w+$)", "", unescape(text), flags=re.MULTILINE)
    return set(re.findall(r"[^\W_]+", without_markup))


def _file_id(stored: Json) -> str:
    in_url = re.search(r"[/-](F[A-Z0-9]+)/", _as_string(stored.get("url")))
    return _as_string(stored.get("id")) or (in_url[1] if in_url else "")


def _message_link(channel: str, ts: str) -> str:
    return f"https://slack.com/archives/{channel}/p{ts.replace('.', '')}"


def _with_link(label: str, address: str) -> str:
    return f"{label} ({address})" if label and address else label or address


def _escape_url(url: Any) -> str:
    return _as_string(url).replace("<", "&lt;").replace(">", "&gt;")


def _format_time(seconds: Any) -> str:
    valid = 0 < _as_number(seconds) < 2**37
    return f"{datetime.fromtimestamp(_as_number(seconds), UTC):%Y-%m-%d %H:%M} UTC" if valid else ""


def _type_of(value: Any) -> str:
    return _as_string(value.get("type")) if isinstance(value, dict) else ""


def _as_objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _as_string(value: Any) -> str:
    return str(value) if isinstance(value, str | int | float) else ""


def _as_number(value: Any) -> int:
    if isinstance(value, int):
        return value
    return int(value) if isinstance(value, str) and value.isdecimal() else 0


def _one_line(text: str) -> str:
    return ", ".join(dict.fromkeys(text.split("\n")))


def _join_lines(*lines: str) -> str:
    return "\n".join(filter(None, lines))
