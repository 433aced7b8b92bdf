"""The replay protocol and its client."""
