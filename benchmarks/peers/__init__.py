"""Each contestant of `against_peers.py`, and the process in which it runs."""
