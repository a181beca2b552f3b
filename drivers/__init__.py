"""Talking to one device."""
