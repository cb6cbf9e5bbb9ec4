"""Permissions: who may do what, who may see what, and who must approve first. No policy is decided anywhere else."""
