"""Turns pydantic's errors into messages for the operator, each with the file or variable, the key, and the fix."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from agent.util.config_templates import ConfigPath
from bot.config.environment import SECTION_VARIABLES


def explain_errors(
    errors: list[ErrorDetails], model: type[BaseModel], path: Path, from_env: Mapping[str, Any]
) -> Iterator[str]:
    """Yield one line for each error. `from_env` has the sections and keys that the environment filled in."""
    for error in errors:
        location = error["loc"]
        if error["type"] == "too_short" and any(_is_inside(other["loc"], location) for other in errors):
            continue  # The list is only empty because its one item is wrong.
        problem = _describe(error, model)
        section = str(location[0]) if location else ""
        key = str(location[1]) if len(location) > 1 else None
        if section in from_env and not key:
            in_variables = " ".join(SECTION_VARIABLES[section].get(word, word) for word in problem.split())
            yield f"environment: {section}: {in_variables}"
        elif section in from_env and key and (key in from_env[section] or error["type"] == "missing"):
            yield f"environment: {SECTION_VARIABLES[section][key]}: {problem}"
        else:
            yield ": ".join(filter(None, (str(path), dotted_key(location), problem)))


def _is_inside(inner: ConfigPath, outer: ConfigPath) -> bool:
    return inner != outer and inner[: len(outer)] == outer


def _describe(error: ErrorDetails, model: type[BaseModel]) -> str:
    match error["type"]:
        case "extra_forbidden":
            known = _keys_beside(error["loc"], model)
            if similar := get_close_matches(str(error["loc"][-1]), known, n=1):
                return f"unknown key; did you mean {similar[0]}?"
            return f"unknown key; the keys here are {', '.join(known)}"
        case "missing":
            return "is missing; set it"
        case "tuple_type" if error["loc"] in (("rules",), ("budgets",)):
            section = str(error["loc"][0])
            return f"must be a list: [[{section}]] for each {section.removesuffix('s')}"
        case "tuple_type":
            return 'must be a list, as in ["a"]'
        case "too_short":
            return "is empty; fill it in, or leave it out"
        case "model_type" | "dict_type":
            return f"must be a table, as in [{dotted_key(error['loc'])}]"
        case "string_pattern_mismatch" if error["ctx"]["pattern"] == r"\S":
            return "is empty; fill it in"
        case "string_pattern_mismatch":
            return "a name may have letters, digits, - and single _ only"
        case "url_parsing" | "url_scheme":
            return "must be a URL that begins with http:// or https://"
    match error["input"]:
        case {"bot_token": str(bot), "app_token": str(app)} if bot.startswith("xapp-") and app.startswith("xoxb-"):
            return "bot_token and app_token are swapped; the first is the xoxb- token, and the second the xapp- one"
    return error["msg"].removeprefix("Value error, ").replace("Input should", "must")


def dotted_key(location: ConfigPath) -> str:
    """Return a place in the config as the operator would write it, such as `rules[2].tools`."""
    steps = (f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in location if step != "[key]")
    return "".join(steps).lstrip(".")


def _keys_beside(location: ConfigPath, model: type[BaseModel]) -> list[str]:
    """Return the keys that are allowed in the table which holds this location."""
    shape: Any = model
    for step in location[:-1]:
        shape = shape.model_fields[step].annotation if _is_model(shape) else _model_in(shape)
        if type(None) in get_args(shape):
            shape = _model_in(shape)
    return list(shape.model_fields)


def _is_model(shape: Any) -> bool:
    return isinstance(shape, type) and issubclass(shape, BaseModel)


def _model_in(shape: Any) -> Any:
    """Return the model inside a list, a table or an annotation."""
    return shape if _is_model(shape) else next(filter(None, map(_model_in, get_args(shape))), None)
