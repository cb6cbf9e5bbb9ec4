"""The tables (`tables.py`) and their column types (`columns.py`). The migrations are in `storage.migrations`."""
