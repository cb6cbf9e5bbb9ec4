"""The queries with which the replicas of a cluster coordinate: leases, slot claims, the job queue, and remote calls."""
