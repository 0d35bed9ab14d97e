"""Why there is no figure."""

import httpx2

from stoker.core.errors import StokerError


class BenchError(StokerError):
    """The server failed, or what it did would not be a fair comparison."""


async def check(response: httpx2.Response) -> httpx2.Response:
    if not response.is_success:
        text = " ".join((await response.aread()).decode(errors="replace").split())
        raise BenchError(f"it answered {response.status_code}: {text[:300]}")
    return response
