"""Renders a post as the content of a Matrix event, which mentions only the people whom the post names."""

import json
import re
from html import escape
from urllib.parse import quote

from channels.base import Post
from channels.formatting.code_spans import replace_by_context
from channels.formatting.maths.formulas import POST_KINDS_WITH_MATHS, LatexFormula
from channels.formatting.maths.unicode_text import latex_to_unicode
from channels.formatting.mentions import escape_name, link_names
from channels.formatting.safe_html import to_html
from channels.matrix.api import Json

PROMPT_FIELD = "org.threadhand.prompt"
MAX_BYTES = 34_000
"""The limit for a post's text.

An event may have 65,536 bytes, but encryption adds a third, and the footer, mentions and fallback need room.
"""
_ROOM_MENTION = re.compile(r"@(?=room\b)", re.IGNORECASE)
_DISARMED = "@\u2060"
_FALLBACK_CHARS = 100
_FOOTER_CHARS = 300


def measure(text: str) -> int:
    """Return how many bytes of an event the text takes, with its HTML."""
    # nio encrypts JSON in which everything outside ASCII is escaped, so that form is measured.
    text = _disarm(text)
    html = to_html(text, _formula_html)
    # The text may be for a prompt or a notice, whose LaTeX is not converted.
    forms = [html, to_html(text)] if "data-mx-maths" in html else [html]
    return max(len(json.dumps([text, form])) for form in forms)


def message_content(post: Post, file_content: Json | None = None) -> Json:
    """Return the content of a new message. `file_content` takes the place of the post's text."""
    content = file_content or _text_content(post)
    if post.thread and not post.private_to:
        fallback = {"is_falling_back": True, "m.in_reply_to": {"event_id": post.thread}}
        content["m.relates_to"] = {"rel_type": "m.thread", "event_id": post.thread} | fallback
    if is_decided_by_reaction(post):
        content[PROMPT_FIELD] = post.prompt_id
    return content


def is_decided_by_reaction(post: Post) -> bool:
    return bool(post.prompt_id) and post.options is None


def edit_content(event_id: str, post: Post) -> Json:
    """Return the content of an event that edits the message `event_id` to show the post."""
    new = _text_content(post)
    return {
        "msgtype": new["msgtype"],
        "body": f"* {new['body'][:_FALLBACK_CHARS]}",
        "m.mentions": {},
        "m.new_content": new,
        "m.relates_to": {"rel_type": "m.replace", "event_id": event_id},
    }


def _text_content(post: Post) -> Json:
    """Render the text, the mentions, the progress lines and the footer, both as plain text and as HTML."""
    body = _disarm(post.text)
    people = {f"@{name}": person.removeprefix("matrix:") for name, person in post.names}
    pills = {name: f"[{escape_name(_disarm(name))}]({_user_link(user_id)})" for name, user_id in people.items()}
    # Push rules read only `body`, so the HTML can keep code as it is.
    markdown = replace_by_context(_ROOM_MENTION, post.text, in_prose=lambda _: _DISARMED)
    markdown, linked_names = link_names(markdown, pills)
    html = to_html(markdown, _formula_html if post.kind in POST_KINDS_WITH_MATHS else None)

    notified = [person.removeprefix("matrix:") for person in post.notify]
    if notified:
        body += f"\n\n{' '.join(notified)}"
        links = (f'<a href="{_user_link(user_id)}">{escape(user_id)}</a>' for user_id in notified)
        html += f"<p>{' '.join(links)}</p>"
    status_lines = [_disarm(str(line)) for line in (*post.progress, _shorten_footer(post.footer)) if line]
    if status_lines:
        body += "\n\n" + "\n".join(status_lines)
        html += f'<p><span data-mx-color="#808080">{"<br>".join(map(escape, status_lines))}</span></p>'

    mentioned = list(dict.fromkeys([*notified, *(people[name] for name in linked_names)]))
    return {
        # An `m.notice` notifies nobody, even with a mention.
        "msgtype": "m.notice" if post.kind == "notice" and not (post.private_to or mentioned) else "m.text",
        "body": body,
        "format": "org.matrix.custom.html",
        "formatted_body": html,
        "m.mentions": {"user_ids": mentioned} if mentioned else {},
        "com.beeper.linkpreviews": [],
    }


def _shorten_footer(footer: str) -> str:
    """Cut the middle out of a long footer, because a prompt's footer ends with how to decide it."""
    half = _FOOTER_CHARS // 2
    return footer if len(footer) <= _FOOTER_CHARS else f"{footer[:half]}…{footer[-half:]}"


def _formula_html(formula: LatexFormula) -> str:
    """Render a formula. A client that can't typeset it shows the element's content."""
    text = latex_to_unicode(formula.latex)
    fallback = escape(_disarm(text)).replace("\n", "<br>") if text else f"<code>{escape(formula.source)}</code>"
    tag = "div" if formula.display else "span"
    return f'<{tag} data-mx-maths="{escape(formula.latex)}">{fallback}</{tag}>'


def _user_link(user_id: str) -> str:
    return f"https://matrix.to/#/{quote(user_id, safe='@:')}"


def _disarm(text: str) -> str:
    """Break up `@room`. Older clients ignore `m.mentions`, and notify everyone when they see that word."""
    return _ROOM_MENTION.sub(_DISARMED, text)
