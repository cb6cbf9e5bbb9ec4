"""The services that the other parts of the application share, such as health, warnings and the command registry."""
