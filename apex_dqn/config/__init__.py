"""From what the user typed to a `Config`. Start reading at `request.py`."""
