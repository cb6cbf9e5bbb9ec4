"""The versioned JSON API under `/api/v1`.

Start with `operations.py`. The OpenAPI document is built from the code: from the names and docstrings of the
operations' functions, the names of the models, and the docstrings of their fields. Changing those changes the public
API.
"""
