"""Makes of people's files what a model can take."""
