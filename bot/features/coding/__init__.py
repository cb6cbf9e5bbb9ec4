"""Gives each thread its own git checkout and branch, and turns its changes into a pull request.

Start with `worktree.py`. `tools.py` and `commands.py` are what the model and people use.
"""
