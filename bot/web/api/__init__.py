"""The versioned JSON API under `/api/v1`.

Start with `operations.py`. The docstrings and names of the operations' functions and of their schema classes become the
OpenAPI document, so changing them changes the public API. Such classes are explained in comments instead.
"""
