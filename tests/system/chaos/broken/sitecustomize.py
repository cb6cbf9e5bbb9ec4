"""On a bot's PYTHONPATH, this keeps a call's `started` mark out of the database. Chaos must then fail."""

from storage.queries import calls
from storage.records import CallState

save = calls.save
calls.save = lambda conn, call, *rest: None if call.state is CallState.STARTED else save(conn, call, *rest)
