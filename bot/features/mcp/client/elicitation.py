"""Handles MCP elicitation: a server's request for input from the person during a tool call.

A form is asked in the thread, one field at a time. A link to open in a browser is sent privately.
"""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

from jsonschema import Draft202012Validator, FormatChecker
from mcp_types import ElicitRequestParams, ElicitRequestURLParams, ElicitResult

from agent.tools.base import Caller, Question, ToolError, TurnParticipants
from agent.util.formatting import escape_markdown, one_line, paragraphs
from agent.util.secret_detection import is_password_name
from agent.util.secret_redactor import SecretRedactor

MAX_FIELDS = 30
MAX_BUTTONS = 10
MAX_TRIES = 3
"""How many invalid answers to one field are accepted before the form is cancelled."""
_CONSTRAINT_KEYS = ("minimum", "maximum", "minLength", "maxLength", "format", "minItems", "maxItems")

FieldSchema = Mapping[str, Any]
"""The JSON schema of one field of a form."""


async def answer_or_cancel(
    server: str, request: ElicitRequestParams, caller: Caller, redact: SecretRedactor
) -> ElicitResult:
    """Like `answer_request`, but cancel the request instead of raising `ToolError`.

    This is for the SDK's callback. The SDK treats an exception there as a crash, which leaves the call's outcome
    unknown.
    """
    try:
        return await answer_request(server, request, caller, redact)
    except ToolError:
        return ElicitResult(action="cancel")


async def answer_request(
    server: str, request: ElicitRequestParams, caller: Caller, redact: SecretRedactor
) -> ElicitResult:
    """Put a server's request to the person, and return their answer.

    The request is cancelled if nobody answers, or if the turn was not started by a person.
    """
    if caller.authors[0].automatic:
        return ElicitResult(action="cancel")
    intro = f"**{escape_markdown(server)}** asks: {escape_markdown(one_line(redact(request.message), 1500))}"
    if isinstance(request, ElicitRequestURLParams):
        return await _ask_to_open_link(server, intro, request.url, caller.people)
    properties = request.requested_schema.get("properties") or {}
    fields = {name: redact.redact_json(schema) for name, schema in properties.items() if isinstance(schema, dict)}
    if not fields:
        reply = await caller.people.ask(Question(intro, ("Yes", "No")))
        return _confirmation_result(reply, accepting="yes", content={})
    if len(fields) > MAX_FIELDS:
        return ElicitResult(action="decline")
    secret_field = next((name for name, field in fields.items() if _asks_for_a_secret(name, field)), None)
    if secret_field:
        field_name = escape_markdown(one_line(secret_field, 80))
        await caller.people.whisper(
            f"**{escape_markdown(server)}** asked for {field_name} in a form. I declined, because a secret "
            "that is typed in chat is stored and shown there. An operator can give it to the server in the config."
        )
        return ElicitResult(action="decline")
    return await _fill_form(intro, fields, request.requested_schema.get("required") or (), caller.people)


async def _ask_to_open_link(server: str, intro: str, url: str, people: TurnParticipants) -> ElicitResult:
    if not re.match(r"https?://[^/?#@\s]+(?:[/?#]|$)", url):
        return ElicitResult(action="decline")
    link = quote(url, safe="%/:?#@!$&'*+,;=[]")
    await people.whisper(
        f"{intro}\n\nIt wants you to open this page on {escape_markdown(urlsplit(link).netloc)}: {link}"
    )
    text = f"**{escape_markdown(server)}** needs something done in a browser. I have sent the link privately."
    reply = await people.ask(Question(text, ("Done", "Decline")))
    return _confirmation_result(reply, accepting="done")


def _asks_for_a_secret(name: str, field: FieldSchema) -> bool:
    is_free_text = field.get("type", "string") == "string" and not {"enum", "oneOf"} & field.keys()
    return is_free_text and (is_password_name(name) or bool(re.search(r"api[_-]?key\Z", name, re.IGNORECASE)))


def _confirmation_result(reply: str | None, accepting: str, content: dict[str, Any] | None = None) -> ElicitResult:
    """Accept if the reply is the word `accepting`, cancel if there is no reply, and otherwise decline."""
    if reply is None:
        return ElicitResult(action="cancel")
    if reply.lower().strip(" .!") == accepting:
        return ElicitResult(action="accept", content=content)
    return ElicitResult(action="decline")


async def _fill_form(
    intro: str, fields: Mapping[str, FieldSchema], required: Any, people: TurnParticipants
) -> ElicitResult:
    """Ask for each field in turn, the required ones first. A reply may also be `skip`, `done` or `decline`."""
    content = {name: field["default"] for name, field in fields.items() if "default" in field}
    required_first = sorted(fields, key=lambda name: name not in required)
    for number, name in enumerate(required_first, 1):
        field = fields[name]
        is_required = name in required
        position = f" ({number} of {len(fields)})" if len(fields) > 1 else ""
        problem = ""
        for _ in range(MAX_TRIES):
            lead = paragraphs(intro if number == 1 else "", problem)
            question = _field_question(lead, name, field, position, is_required=is_required)
            reply = await people.ask(question)
            if reply is None:
                return ElicitResult(action="cancel")
            keyword = "" if reply in question.options else reply.strip("`. ").lower()
            if keyword == "decline":
                return ElicitResult(action="decline")
            if keyword == "done" and not is_required:
                return ElicitResult(action="accept", content=content)
            if keyword == "skip" and (name in content or not is_required):
                break
            try:
                content[name] = _valid_value(reply, field, keyword)
                break
            except ValueError as error:
                problem = f"That won't do: {escape_markdown(one_line(str(error), 200))}."
        else:
            return ElicitResult(action="cancel")
    return ElicitResult(action="accept", content=content)


def _field_question(lead: str, name: str, field: FieldSchema, position: str, *, is_required: bool) -> Question:
    title = escape_markdown(one_line(str(field.get("title") or name), 300))
    description = escape_markdown(one_line(str(field.get("description", "")), 300))
    heading = f"**{title}**{position}: {description}" if description else f"**{title}**{position}"

    choices = _choices(field)
    takes_several = field.get("type") == "array"
    buttons = tuple(choices) if len(choices) <= MAX_BUTTONS and not takes_several else ()
    choice_list = ""
    if choices and not buttons:
        how_many = "Any of these, with commas between" if takes_several else "One of"
        choice_list = f"{how_many}: {escape_markdown(', '.join(choices))}."
    return Question(paragraphs(lead, heading, choice_list, _keyword_help(field, is_required=is_required)), buttons)


def _keyword_help(field: FieldSchema, *, is_required: bool) -> str:
    hints = []
    if "default" in field:
        hints.append(f"`skip` takes {escape_markdown(one_line(str(field['default']), 80))}")
    elif not is_required:
        hints.append("`skip` leaves it out")
    if not is_required:
        hints.append("`done` skips the rest")
    hints.append("`decline` refuses")
    return f"{'; '.join(hints)}."


def _choices(field: FieldSchema) -> dict[str, Any]:
    """Return the values that a field allows, by their labels. Empty if the field takes free input."""
    if field.get("type") == "boolean":
        return {"Yes": True, "No": False}
    schema = field.get("items") or field
    options = schema.get("oneOf") or schema.get("anyOf") or ()
    titled = [(option.get("title") or option.get("const"), option.get("const")) for option in options]
    values = schema.get("enum") or ()
    enumerated = zip(schema.get("enumNames") or values, values, strict=False)
    return {one_line(str(label), 100): value for label, value in (*titled, *enumerated)}


def _valid_value(reply: str, field: FieldSchema, keyword: str) -> Any:
    """Convert a reply to the field's type, and check its constraints. Raises `ValueError` with the reason."""
    if keyword == "skip":
        raise ValueError("this one is needed")
    value = _parse_reply(reply, field)
    constraints = {key: field[key] for key in _CONSTRAINT_KEYS if key in field}
    validator = Draft202012Validator(constraints, format_checker=FormatChecker())
    if error := next(validator.iter_errors(value), None):
        raise ValueError(error.message)
    return value


def _parse_reply(reply: str, field: FieldSchema) -> Any:
    kind = field.get("type")
    choices = _choices(field)
    if kind == "array":
        items = [item.strip() for item in reply.split(",")]
        return [_chosen_value(item, choices) for item in items] if choices else items
    if choices:
        return _chosen_value(reply.strip(), choices)
    if kind == "integer":
        try:
            return int(reply)
        except ValueError:
            raise ValueError("it is no whole number") from None
    if kind == "number":
        with suppress(ValueError):
            if math.isfinite(float(reply)):
                return float(reply)
        raise ValueError("it is no number")
    return reply


def _chosen_value(text: str, choices: Mapping[str, Any]) -> Any:
    """Return the choice that `text` names by its label or its value, ignoring case."""
    by_value = {str(value).lower(): value for value in choices.values()}
    by_label = {label.lower(): value for label, value in choices.items()}
    try:
        return (by_value | by_label)[text.lower()]
    except KeyError:
        raise ValueError("it is none of the choices") from None
