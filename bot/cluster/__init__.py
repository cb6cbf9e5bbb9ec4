"""Runs the bot as one of several replicas that share a PostgreSQL database.

Every replica runs turns, but only one at a time is connected to each account: the replica that holds the account's
lease, also called its leader. Start with `replica.py`. `lease_manager.py` takes and renews the leases.
`channel_proxy.py` and `leader_rpc.py` let the other replicas make look-ups through the leader.
"""
