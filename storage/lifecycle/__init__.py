"""What happens to stored data over time: backup archives, retention by age, and the erasure of a person."""
