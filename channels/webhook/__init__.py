"""The protocols of webhook senders: `signatures.py` authenticates a delivery, and `deliveries.py` identifies it."""
