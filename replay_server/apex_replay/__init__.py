"""One shard of prioritized replay. Start reading at `shard.py`."""
