"""Skills: folders of instructions that the model loads when a task needs them. Start with `loader.py`."""
