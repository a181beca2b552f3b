"""Serving a policy over ZMQ. The protocol and the client need no torch."""
