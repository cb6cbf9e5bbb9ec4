"""Confines what a model's commands and file tools can reach: files, network, memory and disk.

Start with `base.py`, the interface of a shell backend, and `local_backends.py`. `confined_folder.py` guards the bot's
own access to a working folder, and `mask_planner.py` applies the same rules inside a sandbox.
"""
