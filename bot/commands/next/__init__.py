"""The commands of features, on the command registry."""
