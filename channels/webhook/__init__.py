"""How webhook senders prove who they are, and name their deliveries."""
