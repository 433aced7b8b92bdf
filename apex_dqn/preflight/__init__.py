"""What is checked and worked out before a run starts. Start reading at `checks.py`."""
