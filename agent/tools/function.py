"""Makes a tool of a typed function: its name, docstring and signature are what the model sees."""

import inspect
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from typing import Any, TypedDict, Unpack, get_args

from pydantic import ConfigDict, ValidationError, create_model

from agent.permissions.resources import Resource
from agent.tools.contract import Caller, Caution, Desk, InCommit, Preview, Scope, Tool, ToolError, Wait
from storage.records import Session


class Traits(TypedDict, total=False):
    """As in `Tool`."""

    timeout: float
    plans: bool
    reads_on: bool
    finds: bool
    opt_in: bool
    in_project: bool
    projects: Container[str]
    prepare: Callable[[Session], Awaitable[None]]
    harmless: bool
    serves: Callable[[Sequence[str], str], bool]
    judged_as: Callable[[Mapping[str, Any]], Mapping[str, Any]]
    opened_in: Sequence[str]
    personal: bool


def tool(
    *,
    read_only: bool,
    name: str = "",
    attended: bool = False,
    preview: Callable[..., Preview] | None = None,
    caution: Callable[..., Caution | None] | None = None,
    opens: Callable[..., Sequence[Resource]] | None = None,
    scope: Callable[..., Scope | None] | None = None,
    internal: bool = False,
    **traits: Unpack[Traits],
) -> Callable[[Callable[..., Any]], Tool]:
    """A parameter of the type `Caller` is filled in by the turn, and not shown to the model.

    A function that is not async, and takes a `Desk` in the same way, runs inside the turn's commit.
    `preview`, `caution`, `opens` and `scope` get the same arguments as the function, with a `Desk` as the first.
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

        def checked(arguments: dict[str, Any]) -> dict[str, Any]:
            try:
                return dict(signature.model_validate(arguments))
            except ValidationError as error:
                raise ToolError("; ".join(f"{e['loc'][0]}: {e['msg']}" for e in error.errors())) from error

        def call(arguments: dict[str, Any], context: Caller | Desk) -> Any:
            return function(**checked(arguments), **dict.fromkeys(ours, context))

        def with_checked(describe: Callable[..., Any] | None) -> Callable[[dict[str, Any], Desk], Any] | None:
            return (lambda arguments, desk: describe(desk, **checked(arguments))) if describe else None

        in_commit = any(parameters[each].annotation is Desk for each in ours)
        if in_commit == inspect.iscoroutinefunction(function):
            raise TypeError(f"{function.__name__} must be written with `async def`, unless it takes a Desk")
        return Tool(
            name or function.__name__,
            inspect.getdoc(function) or "",
            _untitled(signature.model_json_schema()),
            read_only,
            InCommit(call) if in_commit else call,
            waits=waits,
            attended=attended or waits,
            preview=with_checked(preview),
            caution=with_checked(caution),
            opens=with_checked(opens),
            scope=with_checked(scope),
            internal=internal,
            **traits,
        )

    return build


def _untitled(schema: dict[str, Any]) -> dict[str, Any]:
    """The titles only repeat the names, and would be paid for in every call."""
    for each in (schema, *schema["properties"].values()):
        each.pop("title", None)
    return schema
