"""Learning from replay. Start reading at `learner.py`."""
