"""The tool framework: what a tool is (`base`), how a function becomes one (`decorator`), and how a call is run.

A call is validated in `arguments`, and run in `execution`. `toolbox` says which tools an agent has.
"""
