"""What can be done with a saved policy: scoring, filming and export."""
