"""Runners: outside coding agents that bring their own loop, and speak the Agent Client Protocol (ACP).

An agent with a runner gets `RunnerModelAdapter` as its model, which turns each request into one call of `RunnerTool`.
Start with `runner_tool.py`.
"""
