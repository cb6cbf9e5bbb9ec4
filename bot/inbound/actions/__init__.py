"""What an event can do to the stored state. All of it runs in the transaction that marks the event as handled."""
