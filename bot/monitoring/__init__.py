"""What an operator can watch: the log, warnings, metrics and traces.

`logs.py` sets the log up. `watchdog.py` raises warnings about the bot's health, and `warning_forwarder.py` and
`direct_warnings.py` deliver them. `observers.py` creates the listeners that turn events into metrics and traces.
"""
