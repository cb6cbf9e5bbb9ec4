"""Makes a tool of a typed async function: its name, docstring and signature are what the model sees."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, get_args

from pydantic import ConfigDict, ValidationError, create_model

from agent.tools.contract import Caller, Output, Tool, ToolError, Wait


def tool(*, read_only: bool, plans: bool = False) -> Callable[[Callable[..., Awaitable[Output]]], Tool]:
    """A parameter of the type `Caller` is filled in by the turn, and not shown to the model."""

    def build(function: Callable[..., Awaitable[Output]]) -> Tool:
        declared = inspect.signature(function, eval_str=True)
        parameters, waits = declared.parameters, declared.return_annotation in get_args(Wait)
        ours = [name for name, parameter in parameters.items() if parameter.annotation is Caller]
        fields: dict[str, Any] = {
            name: (parameter.annotation, ... if parameter.default is parameter.empty else parameter.default)
            for name, parameter in parameters.items()
            if name not in ours
        }
        signature = create_model(function.__name__, __config__=ConfigDict(extra="forbid"), **fields)

        async def run(arguments: dict[str, Any], caller: Caller) -> Output:
            try:
                typed = signature.model_validate(arguments)
            except ValidationError as error:
                raise ToolError("; ".join(f"{e['loc'][0]}: {e['msg']}" for e in error.errors())) from error
            return await function(**dict(typed), **dict.fromkeys(ours, caller))

        description = inspect.getdoc(function) or ""
        return Tool(function.__name__, description, signature.model_json_schema(), read_only, run, None, waits, plans)

    return build
