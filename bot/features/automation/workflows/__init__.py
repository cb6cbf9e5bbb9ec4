"""Workflows: sequences of prompts that run one after another, each in its own session. Start at `engine.py`."""
