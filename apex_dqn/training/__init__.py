"""The launcher, which watches a run and records it. Start reading at `supervisor.py`."""
