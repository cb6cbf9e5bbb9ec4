"""Hooks: the operator's own functions, which run at each stage of a turn and can change or veto some stages."""
