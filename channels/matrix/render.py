"""Renders a post as the content of a Matrix event that mentions only whom the post names."""

import json
import re
from html import escape
from urllib.parse import quote

from channels.base import Post
from channels.formatting.code_spans import replace_by_context
from channels.formatting.maths.formulas import POST_KINDS_WITH_MATHS, Formula
from channels.formatting.maths.unicode_text import latex_to_unicode
from channels.formatting.mentions import escape_name, link_names
from channels.formatting.safe_html import to_html
from channels.matrix.api import Json

PROMPT_FIELD = "org.threadhand.prompt"
MAX_BYTES = 34_000
"""An event may have 65,536 bytes. Encryption adds a third, and the footer, mentions and fallback need room."""
_ROOM = re.compile(r"@(?=room\b)", re.IGNORECASE)
_DISARMED = "@\u2060"
_FALLBACK_CHARS = 100
_FOOTER_CHARS = 300


def measure(text: str) -> int:
    # As nio encrypts it: JSON with everything outside ASCII escaped.
    text = _disarm(text)
    html = to_html(text, _maths)
    # The text may be a prompt's or a notice's, whose LaTeX stays as it is.
    forms = [html, to_html(text)] if "data-mx-maths" in html else [html]
    return max(len(json.dumps([text, form])) for form in forms)


def message_content(post: Post, shown: Json | None = None) -> Json:
    """`shown` takes the place of the post's text."""
    content = shown or _shown(post)
    if post.thread and not post.private_to:
        fallback = {"is_falling_back": True, "m.in_reply_to": {"event_id": post.thread}}
        content["m.relates_to"] = {"rel_type": "m.thread", "event_id": post.thread} | fallback
    if is_decided_by_reaction(post):
        content[PROMPT_FIELD] = post.prompt_id
    return content


def is_decided_by_reaction(post: Post) -> bool:
    return bool(post.prompt_id) and post.options is None


def edit_content(event_id: str, post: Post) -> Json:
    new = _shown(post)
    return {
        "msgtype": new["msgtype"],
        "body": f"* {new['body'][:_FALLBACK_CHARS]}",
        "m.mentions": {},
        "m.new_content": new,
        "m.relates_to": {"rel_type": "m.replace", "event_id": event_id},
    }


def _shown(post: Post) -> Json:
    body = _disarm(post.text)
    people = {f"@{name}": person.removeprefix("matrix:") for name, person in post.names}
    pills = {name: f"[{escape_name(_disarm(name))}]({_link(user_id)})" for name, user_id in people.items()}
    # Push rules read only `body`, so the HTML can keep code as it is.
    linked, named = link_names(replace_by_context(_ROOM, post.text, in_prose=lambda _: _DISARMED), pills)
    html = to_html(linked, _maths if post.kind in POST_KINDS_WITH_MATHS else None)
    if notified := [person.removeprefix("matrix:") for person in post.notify]:
        body += f"\n\n{' '.join(notified)}"
        links = (f'<a href="{_link(user_id)}">{escape(user_id)}</a>' for user_id in notified)
        html += f"<p>{' '.join(links)}</p>"
    # A prompt's footer ends in how to decide it, so a long one loses its middle.
    half = _FOOTER_CHARS // 2
    footer = post.footer if len(post.footer) <= _FOOTER_CHARS else f"{post.footer[:half]}…{post.footer[-half:]}"
    if lines := [_disarm(str(line)) for line in (*post.progress, footer) if line]:
        body += "\n\n" + "\n".join(lines)
        html += f'<p><span data-mx-color="#808080">{"<br>".join(map(escape, lines))}</span></p>'
    mentioned = list(dict.fromkeys([*notified, *(people[name] for name in named)]))
    return {
        # A notice notifies nobody, even with a mention.
        "msgtype": "m.notice" if post.kind == "notice" and not (post.private_to or mentioned) else "m.text",
        "body": body,
        "format": "org.matrix.custom.html",
        "formatted_body": html,
        "m.mentions": {"user_ids": mentioned} if mentioned else {},
        "com.beeper.linkpreviews": [],
    }


def _maths(formula: Formula) -> str:
    """A client that can't typeset it shows what is inside."""
    text = latex_to_unicode(formula.latex)
    inside = escape(_disarm(text)).replace("\n", "<br>") if text else f"<code>{escape(formula.source)}</code>"
    tag = "div" if formula.display else "span"
    return f'<{tag} data-mx-maths="{escape(formula.latex)}">{inside}</{tag}>'


def _link(user_id: str) -> str:
    return f"https://matrix.to/#/{quote(user_id, safe='@:')}"


def _disarm(text: str) -> str:
    """Older clients ignore `m.mentions`, and ping everyone for this word."""
    return _ROOM.sub(_DISARMED, text)
