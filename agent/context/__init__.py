"""What of a session the model gets to see."""
