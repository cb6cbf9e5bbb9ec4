"""Asks every process of the bot to read the config again. `bot.app.reload` acts on the request."""

import time

from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher, WakeupTopic
from storage.queries import counters

RELOAD_REQUESTS = "reloads"
"""The name of the stored counter that holds the time of the last request, and of the wake-up that announces it."""


def request_reload(conn: Connection, dispatcher: Dispatcher) -> None:
    counters.increment(conn, RELOAD_REQUESTS, time.time())
    dispatcher.signal(conn, WakeupTopic.DUE, RELOAD_REQUESTS)
