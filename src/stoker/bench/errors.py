"""Why there is no figure."""

from stoker.core.errors import StokerError


class BenchError(StokerError):
    """The server failed, or what it did would not be a fair comparison."""
