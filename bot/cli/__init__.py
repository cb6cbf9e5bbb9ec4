"""The `threadhand` command, with one module for each of the core's subcommands. `main.py` puts them together."""
