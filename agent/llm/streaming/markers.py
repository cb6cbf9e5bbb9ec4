"""The markers that model families write around their thoughts and tool calls.

A server should remove these markers, but not every server does. All are in lower case here, and match in any case.
"""

import re
from collections.abc import Collection

THOUGHTS = {
    "<think>": "</think>",  # DeepSeek, Qwen, GLM and most others
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "<longcat_think>": "</longcat_think>",
    "[think]": "[/think]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|channel|>analysis": "<|channel|>final<|message|>",  # gpt-oss
    "<|channel>thought": "<channel|>",  # Gemma
    "<unused94>": "<unused95>",
    "<|start_thinking|>": "<|end_thinking|>",  # Cohere
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|inner_prefix|>": "<|inner_suffix|>",  # Apertus
}
"""The opening and closing markers of a thought. The chat template may have written the opening one into the prompt."""

LEADING_THOUGHTS = {
    f"<{word}>": f"</{word}>" for word in ("thought", "thoughts", "reasoning", "reflection", "scratchpad")
}
"""Markers of a thought that could be ordinary XML, and so count only at the start of an answer."""

WRAPPERS = {
    "<|start|>assistant": "<|return|>",
    "<|start_response|>": "<|end_response|>",
    "<|begin_of_solution|>": "<|end_of_solution|>",
    "<|begin_of_box|>": "<|end_of_box|>",
    "<|channel|>commentary<|message|>": "<|end|>",
}
"""Markers around the answer itself."""

WRAPPERS_AFTER_THOUGHTS = {"<answer>": "</answer>", "<response>": "</response>"}
"""Markers around the answer that could be ordinary XML, and so count only right after a thought."""

END_TOKENS = ("<|im_end|>", "<|eot_id|>", "<|endoftext|>", "<end_of_turn>", "<turn|>", *WRAPPERS.values())
"""Markers that are removed from the end of an answer."""

TOOL_CALLS = (
    "<tool_call>",
    "<tool_calls>",
    "<toolcall>",
    "<tool_use>",
    "<tool_code>",
    "<minimax:tool_call>",
    "<seed:tool_call>",
    "<function=",
    "<function_call>",
    "<function_calls>",
    "<invoke name=",
    "<start_function_call>",
    "[tool_calls]",
    "[tool_call]",
    "[tool_request]",
    "<|python_tag|>",
    "<|start_action|>",
    "```tool_code",
    "```tool_call",
    "<|tool_call>",
    "<|tool_call|>",
    "<|tool_call_start|>",
    "<|tool_call_begin|>",
    "<|tool_calls_section_begin|>",
    "<\uff5ctool\u2581call",
    "<\uff5cdsml",
    "<|channel|>commentary to=",
    "<|channel|>analysis to=",
)
"""Markers with which a tool call begins."""

UNMARKED_TOOL_CALLS = ("{", "[", "```json", "```\n{")
"""How a tool call in plain JSON or Python begins. Only the name of a tool tells such a call from an answer."""

LOOKAHEAD_CHARS = 200
"""This much text, from a marker on, is enough to tell whether it is a tool call."""

_CALL_BODY = re.compile(r"""\s*([{\[]|<[^/])|["']?\w|\r?\n\s*\S|[\uff5c\u2581]""")
"""What follows the marker of a real call: JSON, a tag, a name, a further line, or the rest of a DeepSeek token."""
_NEXT_WORD = re.compile(r" +([\w-]+)")
_JSON_NAME = re.compile(r'"(?:name|tool|tool_name|function|action)"\s*:\s*"(?:functions\.)?([\w-]+)"')
_JSON_ARGUMENTS = re.compile(r'"(arguments|parameters|args|input|action_input)"\s*:')
_ARGUMENTS_FIRST = re.compile(r'\{\s*"arguments"\s*:\s*\{')
_PYTHON_NAME = re.compile(r"\[([\w-]+)\(")


def is_tool_call(marker: str, lookahead: str, tool_names: Collection[str]) -> bool:
    """Whether text that begins with the marker is a tool call, and not prose about that marker or an answer in JSON."""
    if marker in TOOL_CALLS:
        word = _NEXT_WORD.match(lookahead, len(marker))
        return bool(_CALL_BODY.match(lookahead, len(marker)) or (word and word[1] in tool_names))
    names = _JSON_NAME.findall(lookahead)
    if len(lookahead) == LOOKAHEAD_CHARS and _ARGUMENTS_FIRST.match(lookahead) and not names:
        return True  # The name comes after long arguments.
    if python_call := _PYTHON_NAME.match(lookahead):
        return python_call[1] in tool_names
    return any(name in tool_names for name in names) and bool(_JSON_ARGUMENTS.search(lookahead))
