"""What a tool is, the built-in ones, and how calls are checked and run."""
