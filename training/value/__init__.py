"""The value model, and the selection that it makes."""
