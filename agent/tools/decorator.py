"""The `tool` decorator, which makes a `Tool` of a typed function."""

import inspect
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from typing import Any, TypedDict, Unpack, get_args

from pydantic import ConfigDict, ValidationError, create_model

from agent.matching.resources import GuardedResource
from agent.tools.base import (
    ApprovalReason,
    ApprovalScope,
    Caller,
    CallPreview,
    Tool,
    ToolError,
    ToolRole,
    TransactionalTool,
    TransactionContext,
    WaitForPerson,
)
from storage.records import Session


class ToolOptions(TypedDict, total=False):
    """The keyword arguments of `tool` that are passed on unchanged. `Tool` documents each of them."""

    timeout: float
    role: ToolRole
    opt_in: bool
    in_project: bool
    projects: Container[str]
    prepare: Callable[[Session], Awaitable[None]]
    allowed_by_default: bool
    serves: Callable[[Sequence[str], str], bool]
    judged_as: Callable[[Mapping[str, Any]], Mapping[str, Any]]
    places_open_to_outsiders: Sequence[str]
    personal: bool


def tool(
    *,
    read_only: bool,
    name: str = "",
    attended: bool = False,
    preview: Callable[..., CallPreview] | None = None,
    caution: Callable[..., ApprovalReason | None] | None = None,
    opens: Callable[..., Sequence[GuardedResource]] | None = None,
    scope: Callable[..., ApprovalScope | None] | None = None,
    internal: bool = False,
    **traits: Unpack[ToolOptions],
) -> Callable[[Callable[..., Any]], Tool]:
    """Make a tool of a function. The model sees the function's name, docstring and parameters.

    An async function may take a parameter of the type `Caller`, which the turn fills in and the model does not see.
    A plain function must take a `TransactionContext` in the same way, and runs inside the turn's transaction.
    `preview`, `caution`, `opens` and `scope` get a `TransactionContext`, followed by the call's arguments.
    """

    def build(function: Callable[..., Any]) -> Tool:
        signature = inspect.signature(function, eval_str=True)
        parameters = signature.parameters
        injected = [
            name for name, parameter in parameters.items() if parameter.annotation in (Caller, TransactionContext)
        ]
        fields: dict[str, Any] = {
            name: (parameter.annotation, ... if parameter.default is parameter.empty else parameter.default)
            for name, parameter in parameters.items()
            if name not in injected
        }
        arguments_model = create_model(function.__name__, __config__=ConfigDict(extra="forbid"), **fields)

        def validate(arguments: dict[str, Any]) -> dict[str, Any]:
            try:
                return dict(arguments_model.model_validate(arguments))
            except ValidationError as error:
                problems = (f"{problem['loc'][0]}: {problem['msg']}" for problem in error.errors())
                raise ToolError("; ".join(problems)) from error

        def call(arguments: dict[str, Any], context: Caller | TransactionContext) -> Any:
            return function(**validate(arguments), **dict.fromkeys(injected, context))

        def with_validation(
            callback: Callable[..., Any] | None,
        ) -> Callable[[dict[str, Any], TransactionContext], Any] | None:
            if callback is None:
                return None
            return lambda arguments, context: callback(context, **validate(arguments))

        is_transactional = any(parameters[name].annotation is TransactionContext for name in injected)
        if is_transactional == inspect.iscoroutinefunction(function):
            raise TypeError(
                f"{function.__name__} must be written with `async def`, unless it takes a TransactionContext"
            )
        waits = signature.return_annotation in get_args(WaitForPerson)
        return Tool(
            name=name or function.__name__,
            description=inspect.getdoc(function) or "",
            parameters=_without_titles(arguments_model.model_json_schema()),
            read_only=read_only,
            run=TransactionalTool(call) if is_transactional else call,
            waits=waits,
            attended=attended or waits,
            preview=with_validation(preview),
            caution=with_validation(caution),
            opens=with_validation(opens),
            scope=with_validation(scope),
            internal=internal,
            **traits,
        )

    return build


def _without_titles(schema: dict[str, Any]) -> dict[str, Any]:
    """Remove pydantic's titles. They only repeat the names, and would cost tokens in every model call."""
    for part in (schema, *schema["properties"].values()):
        part.pop("title", None)
    return schema
