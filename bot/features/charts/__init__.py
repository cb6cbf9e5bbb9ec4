"""Charts: the tool `chart`, which draws with matplotlib in a child process. Start with `tools.py`."""
