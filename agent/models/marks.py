"""The marks that model families write around thoughts and tool calls. A server should remove them, and may not.

All are in lower case, and are matched in any case.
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
"""Each opening with its closing. A chat template may have written the opening already."""

LEADING_THOUGHTS = {
    f"<{word}>": f"</{word}>" for word in ("thought", "thoughts", "reasoning", "reflection", "scratchpad")
}
"""These could be ordinary XML, so they count only at the start of an answer."""

WRAPPERS = {
    "<|start|>assistant": "<|return|>",
    "<|start_response|>": "<|end_response|>",
    "<|begin_of_solution|>": "<|end_of_solution|>",
    "<|begin_of_box|>": "<|end_of_box|>",
    "<|channel|>commentary<|message|>": "<|end|>",
}
"""Tokens around the answer itself."""

WRAPPERS_AFTER_THOUGHTS = {"<answer>": "</answer>", "<response>": "</response>"}

ENDS = ("<|im_end|>", "<|eot_id|>", "<|endoftext|>", "<end_of_turn>", "<turn|>", *WRAPPERS.values())

CALLS = (
    *(
        "<tool_call>",
        "<tool_calls>",
        "<toolcall>",
        "<tool_use>",
        "<tool_code>",
        "<minimax:tool_call>",
        "<seed:tool_call>",
    ),
    *("<function=", "<function_call>", "<function_calls>", "<invoke name=", "<start_function_call>"),
    *(
        "[tool_calls]",
        "[tool_call]",
        "[tool_request]",
        "<|python_tag|>",
        "<|start_action|>",
        "```tool_code",
        "```tool_call",
    ),
    *("<|tool_call>", "<|tool_call|>", "<|tool_call_start|>", "<|tool_call_begin|>", "<|tool_calls_section_begin|>"),
    *("<\uff5ctool\u2581call", "<\uff5cdsml", "<|channel|>commentary to=", "<|channel|>analysis to="),
)

UNMARKED_CALLS = ("{", "[", "```json", "```\n{")
"""How a call begins that is plain JSON or Python. Only the name of a tool tells such a call from an answer."""

CALL_HEAD_CHARS = 200
"""So much of the text is enough to tell whether it is a call."""

_CALL_BODY = re.compile(r"""\s*([{\[]|<[^/])|["']?\w|\r?\n\s*\S|[\uff5c\u2581]""")
"""What follows the mark of a call: JSON, a tag, a name, a further line, or the rest of a DeepSeek token."""
_WORD = re.compile(r" +([\w-]+)")
_JSON_NAME = re.compile(r'"(?:name|tool|tool_name|function|action)"\s*:\s*"(?:functions\.)?([\w-]+)"')
_JSON_ARGUMENTS = re.compile(r'"(arguments|parameters|args|input|action_input)"\s*:')
_ARGUMENTS_FIRST = re.compile(r'\{\s*"arguments"\s*:\s*\{')
_PYTHON_NAME = re.compile(r"\[([\w-]+)\(")


def is_call(mark: str, head: str, tools: Collection[str]) -> bool:
    """Whether the text that begins with the mark is a call, and not prose about that mark or an answer in JSON."""
    if mark in CALLS:
        word = _WORD.match(head, len(mark))
        return bool(_CALL_BODY.match(head, len(mark)) or (word and word[1] in tools))
    if len(head) == CALL_HEAD_CHARS and _ARGUMENTS_FIRST.match(head) and not _JSON_NAME.search(head):
        return True  # The name comes after long arguments.
    if python := _PYTHON_NAME.match(head):
        return python[1] in tools
    return any(name in tools for name in _JSON_NAME.findall(head)) and bool(_JSON_ARGUMENTS.search(head))
