"""Puts a server's question to people: a form field by field, and a link in private."""

import math
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from jsonschema import Draft202012Validator, FormatChecker
from mcp_types import ElicitRequestParams, ElicitRequestURLParams, ElicitResult

from agent.declared.scrubbing import Scrubber
from agent.secret_detection import names_a_password
from agent.tools.contract import Caller, People, Question, ToolError
from agent.wording import escape, one_line, paragraphs

MOST_FIELDS = 30
MOST_BUTTONS = 10
TRIES = 3
_CHECKED = ("minimum", "maximum", "minLength", "maxLength", "format", "minItems", "maxItems")

Field = Mapping[str, Any]


async def answer_in_call(server: str, asked: ElicitRequestParams, caller: Caller, scrub: Scrubber) -> ElicitResult:
    """For the SDK's callback, out of which an error would come as a crash, and put the call in doubt."""
    try:
        return await answer(server, asked, caller, scrub)
    except ToolError:
        return ElicitResult(action="cancel")


async def answer(server: str, asked: ElicitRequestParams, caller: Caller, scrub: Scrubber) -> ElicitResult:
    """Silence cancels, and so does a turn that no person asked for."""
    if caller.authors[0].automatic:
        return ElicitResult(action="cancel")
    lead = f"**{escape(server)}** asks: {escape(one_line(scrub(asked.message), 1500))}"
    if isinstance(asked, ElicitRequestURLParams):
        if not re.match(r"https?://[^/?#@\s]+(?:[/?#]|$)", asked.url):
            return ElicitResult(action="decline")
        link = quote(asked.url, safe="%/:?#@!$&'*+,;=[]")
        await caller.people.whisper(
            f"{lead}\n\nIt wants you to open this page on {escape(urlsplit(link).netloc)}: {link}"
        )
        text = f"**{escape(server)}** needs something done in a browser. I have sent the link privately."
        return _verdict(await caller.people.ask(Question(text, ("Done", "Decline"))), "done")
    fields = {
        name: scrub.within(each)
        for name, each in (asked.requested_schema.get("properties") or {}).items()
        if isinstance(each, dict)
    }
    if not fields:
        return _verdict(await caller.people.ask(Question(lead, ("Yes", "No"))), "yes", {})
    if len(fields) > MOST_FIELDS:
        return ElicitResult(action="decline")
    if secret := next((name for name, field in fields.items() if _asks_for_a_secret(name, field)), None):
        await caller.people.whisper(
            f"**{escape(server)}** asked for {escape(one_line(secret, 80))} in a form. I declined, because a secret "
            "that is typed in chat is stored and shown there. An operator can give it to the server in the config."
        )
        return ElicitResult(action="decline")
    return await _fill(lead, fields, asked.requested_schema.get("required") or (), caller.people)


def _asks_for_a_secret(name: str, field: Field) -> bool:
    is_free_text = field.get("type", "string") == "string" and not {"enum", "oneOf"} & field.keys()
    return is_free_text and (names_a_password(name) or bool(re.search(r"api[_-]?key\Z", name, re.IGNORECASE)))


def _verdict(reply: str | None, yes: str, content: dict[str, Any] | None = None) -> ElicitResult:
    if reply is not None and reply.lower().strip(" .!") == yes:
        return ElicitResult(action="accept", content=content)
    return ElicitResult(action="cancel" if reply is None else "decline")


async def _fill(lead: str, fields: Mapping[str, Field], required: Any, people: People) -> ElicitResult:
    content = {name: field["default"] for name, field in fields.items() if "default" in field}
    for number, name in enumerate(sorted(fields, key=lambda each: each not in required), 1):
        field, needed = fields[name], name in required
        place, problem = f" ({number} of {len(fields)})" if len(fields) > 1 else "", ""
        for _ in range(TRIES):
            question = _question(paragraphs(lead if number == 1 else "", problem), name, field, place, needed=needed)
            if (reply := await people.ask(question)) is None:
                return ElicitResult(action="cancel")
            word = "" if reply in question.options else reply.strip("`. ").lower()
            if word == "decline":
                return ElicitResult(action="decline")
            if word == "done" and not needed:
                return ElicitResult(action="accept", content=content)
            if word == "skip" and (name in content or not needed):
                break
            try:
                content[name] = _value(reply, field, word)
                break
            except ValueError as error:
                problem = f"That won't do: {escape(one_line(str(error), 200))}."
        else:
            return ElicitResult(action="cancel")
    return ElicitResult(action="accept", content=content)


def _question(lead: str, name: str, field: Field, place: str, *, needed: bool) -> Question:
    choices, many = _choices(field), field.get("type") == "array"
    buttons = tuple(choices) if len(choices) <= MOST_BUTTONS and not many else ()
    title, about = (
        escape(one_line(str(each), 300)) for each in (field.get("title") or name, field.get("description", ""))
    )
    among = f"{'Any of these, with commas between' if many else 'One of'}: {escape(', '.join(choices))}."
    default = f"`skip` takes {escape(one_line(str(field.get('default')), 80))}" if "default" in field else ""
    ways = [default] if needed else [default or "`skip` leaves it out", "`done` skips the rest"]
    how = "; ".join(filter(None, [*ways, "`decline` refuses"]))
    text = f"**{title}**{place}: {about}" if about else f"**{title}**{place}"
    return Question(paragraphs(lead, text, among if choices and not buttons else "", f"{how}."), buttons)


def _choices(field: Field) -> dict[str, Any]:
    """Each one's label, with its value."""
    if field.get("type") == "boolean":
        return {"Yes": True, "No": False}
    of = field.get("items") or field
    titled = [
        (each.get("title") or each.get("const"), each.get("const")) for each in of.get("oneOf") or of.get("anyOf") or ()
    ]
    plain = zip(of.get("enumNames") or of.get("enum") or (), of.get("enum") or (), strict=False)
    return {one_line(str(label), 100): value for label, value in (*titled, *plain)}


def _value(reply: str, field: Field, word: str) -> Any:
    kind, choices = field.get("type"), _choices(field)
    spelled = {str(value).lower(): value for value in choices.values()} | {k.lower(): v for k, v in choices.items()}
    if word == "skip":
        raise ValueError("this one is needed")
    try:
        if kind == "array":
            value: Any = [spelled[each.strip().lower()] if choices else each.strip() for each in reply.split(",")]
        elif choices:
            value = spelled[reply.strip().lower()]
        else:
            value = int(reply) if kind == "integer" else float(reply) if kind == "number" else reply
    except KeyError:
        raise ValueError("it is none of the choices") from None
    except ValueError:
        raise ValueError("it is no whole number" if kind == "integer" else "it is no number") from None
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("it is no number")
    checks = Draft202012Validator({key: field[key] for key in _CHECKED if key in field}, format_checker=FormatChecker())
    if error := next(checks.iter_errors(value), None):
        raise ValueError(error.message)
    return value
