"""Who drives the arms, as plain classes, and the processes that run them."""
