"""The config: its shape (`settings`), how it is read (`loader`), and the result (`base.Config`).

A feature keeps its own sections in its own folder, and describes them to this package through `declarations`.
"""
