"""Runs WebAssembly components as tools and as agents, each run in its own child process.

Start with `tools.py`. `execution.py` is the bot's side of a run, and `wasmtime_child.py` the child's.
"""
