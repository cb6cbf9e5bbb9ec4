"""What an operator can watch: the log, warnings, metrics and traces."""
