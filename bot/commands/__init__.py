"""The built-in chat commands, which are the same on every platform. `builtin` lists them; features add more."""
