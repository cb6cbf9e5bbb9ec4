"""Tools that an operator declares under `[tools.NAME]`: an HTTP request or a command, with typed parameters.

The model chooses the values, so the templates check that no value can change the host, the path or the program.
Start reading at `settings.py`, and then `tools.py`.
"""
