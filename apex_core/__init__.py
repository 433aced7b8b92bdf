"""What the roles agree on: settings, chunks, returns, the replay protocol and weights."""
