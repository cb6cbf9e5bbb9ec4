"""The one shape of an error's body."""

import json

from aiohttp import web


def error(kind: type[web.HTTPError], code: str, message: str) -> web.HTTPError:
    return kind(text=json.dumps({"code": code, "message": message, "details": None}), content_type="application/json")
