"""The two wire formats of OpenAI-compatible servers: chat completions and the Responses API.

Start with `ModelApi` in `base.py`. Each format writes a request's body and reads the frames of its answer.
"""
