"""Builds the roles and keeps them running, on Ray or inline. Start at `messages.py`."""
