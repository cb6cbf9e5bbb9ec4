"""The models that answer: servers that speak chat completions, and the demo."""
