"""Improve a robot policy on real arms: run it, correct it, record it, train it."""

__version__ = "0.1.0"
