"""The limits on model calls: how many run at once, how long one may take, and when a failing model is skipped."""
