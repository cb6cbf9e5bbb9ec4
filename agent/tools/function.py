"""Makes a tool of a typed function: its name, docstring and signature are what the model sees."""

import inspect
from collections.abc import Callable
from typing import Any, get_args

from pydantic import ConfigDict, ValidationError, create_model

from agent.tools.contract import Caller, Desk, InCommit, Tool, ToolError, Wait


def tool(
    *,
    read_only: bool,
    name: str = "",
    plans: bool = False,
    attended: bool = False,
    reads_on: bool = False,
    preview: Callable[..., str] | None = None,
) -> Callable[[Callable[..., Any]], Tool]:
    """A parameter of the type `Caller` is filled in by the turn, and not shown to the model.

    A function that is not async runs inside the turn's commit, and takes a `Desk` in the same way.
    `preview` gets the same arguments as such a function.
    """

    def build(function: Callable[..., Any]) -> Tool:
        declared = inspect.signature(function, eval_str=True)
        parameters, waits = declared.parameters, declared.return_annotation in get_args(Wait)
        ours = [name for name, parameter in parameters.items() if parameter.annotation in (Caller, Desk)]
        fields: dict[str, Any] = {
            name: (parameter.annotation, ... if parameter.default is parameter.empty else parameter.default)
            for name, parameter in parameters.items()
            if name not in ours
        }
        signature = create_model(function.__name__, __config__=ConfigDict(extra="forbid"), **fields)

        def typed(target: Callable[..., Any]) -> Callable[[dict[str, Any], Caller | Desk], Any]:
            def call(arguments: dict[str, Any], context: Caller | Desk) -> Any:
                try:
                    checked = signature.model_validate(arguments)
                except ValidationError as error:
                    raise ToolError("; ".join(f"{e['loc'][0]}: {e['msg']}" for e in error.errors())) from error
                return target(**dict(checked), **dict.fromkeys(ours, context))

            return call

        return Tool(
            name or function.__name__,
            inspect.getdoc(function) or "",
            _untitled(signature.model_json_schema()),
            read_only,
            typed(function) if inspect.iscoroutinefunction(function) else InCommit(typed(function)),
            waits=waits,
            plans=plans,
            attended=attended or waits,
            reads_on=reads_on,
            preview=typed(preview) if preview else None,
        )

    return build


def _untitled(schema: dict[str, Any]) -> dict[str, Any]:
    """The titles only repeat the names, and would be paid for in every call."""
    for each in (schema, *schema["properties"].values()):
        each.pop("title", None)
    return schema
