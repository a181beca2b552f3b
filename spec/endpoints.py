"""Where a policy server listens."""

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5757"


def full_endpoint(endpoint: str) -> str:
    """People type `localhost:5757`, and ZMQ wants a scheme."""
    return endpoint if "://" in endpoint else f"tcp://{endpoint}"
