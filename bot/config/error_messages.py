"""Says what is wrong with a config in the operator's terms: the file or the variable, the key, and the mend."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from bot.config.settings import Settings


def explain_errors(
    errors: list[ErrorDetails], path: Path, from_env: Mapping[str, Any], sections: Mapping[str, Mapping[str, str]]
) -> Iterator[str]:
    """`from_env` is what the environment filled in, and `sections` has the variable behind each such key."""
    for error in errors:
        location, problem = error["loc"], _problem(error)
        if error["type"] == "too_short" and any(e["loc"][: len(location)] == location != e["loc"] for e in errors):
            continue  # The list is only empty because its one item is wrong.
        variables = sections[str(location[0])] if location and location[0] in from_env else {}
        key = str(location[1]) if location[1:] else None
        if variables and (not key or key in from_env[str(location[0])] or error["type"] == "missing"):
            if not key:
                problem = " ".join(variables.get(word, word) for word in problem.split())
            yield f"environment: {variables[key] if key else location[0]}: {problem}"
        else:
            yield ": ".join(filter(None, (str(path), dotted_key(location), problem)))


def _problem(error: ErrorDetails) -> str:
    match error["type"]:
        case "extra_forbidden":
            known = _keys_beside(error["loc"])
            near = get_close_matches(str(error["loc"][-1]), known, n=1)
            return (
                f"unknown key; did you mean {near[0]}?"
                if near
                else f"unknown key; the keys here are {', '.join(known)}"
            )
        case "missing":
            return "is missing; set it"
        case "tuple_type":
            return (
                f"must be a list: [[{error['loc'][0]}]] for each {str(error['loc'][0])[:-1]}"
                if error["loc"] in (("rules",), ("budgets",))
                else 'must be a list, as in ["a"]'
            )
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


def dotted_key(location: tuple[str | int, ...]) -> str:
    steps = (f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in location if step != "[key]")
    return "".join(steps).lstrip(".")


def _keys_beside(location: tuple[str | int, ...]) -> list[str]:
    shape: Any = Settings
    for step in location[:-1]:
        shape = shape.model_fields[step].annotation if _is_model(shape) else _model_in(shape)
        if type(None) in get_args(shape):
            shape = _model_in(shape)
    return list(shape.model_fields)


def _is_model(shape: Any) -> bool:
    return isinstance(shape, type) and issubclass(shape, BaseModel)


def _model_in(shape: Any) -> Any:
    """The one inside a list, a table or an annotation."""
    return shape if _is_model(shape) else next(filter(None, map(_model_in, get_args(shape))), None)
