"""Where a model's commands and code run."""
