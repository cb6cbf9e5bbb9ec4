"""The tool framework: what a tool is, how a function becomes one, and how a call is checked and run."""
