"""Who may do what, and who is asked first. No policy is decided anywhere else."""
