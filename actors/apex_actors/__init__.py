"""Playing games, for training and for scores. Start reading at `actor.py`."""
