"""Code of the operator's that is told of each stage of a turn, and may have a say in some."""
