"""What goes wrong in starting, stopping or reading an install."""

from stockade_services.errors import StockadeError


class DeployError(StockadeError):
    """Says what happened and what to do next."""
