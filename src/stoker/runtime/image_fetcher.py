"""Fetches a request's remote images, from the hosts that the operator has listed and no others.

It uses a bare transport, and so has no proxy, credentials or cookies, and logs no URL.
"""

import asyncio
import re
from collections.abc import Sequence
from contextlib import aclosing
from functools import cache

import httpx2

from stoker import __version__
from stoker.core.errors import UnreadableImageError
from stoker.core.media_hosts import MediaHosts

MOST_BYTES = 64_000_000
MOST_SECONDS = 30
"""Both are for all the images of a request together."""
_MOST_REDIRECTS = 5
_MOST_AT_ONCE = 4
_REMOTE = re.compile(r"\s*https?:", re.IGNORECASE)
_HEADERS = {
    "accept": "image/png, image/jpeg, image/webp, image/gif, */*;q=0.1",
    "accept-encoding": "identity",
    "user-agent": f"stoker/{__version__}",
}
_CURE = "Send the image as a data URL"
_tls_context = cache(httpx2.create_ssl_context)
"""Making one holds up the event loop for as long as reading all the certificates takes."""


def is_remote(source: str) -> bool:
    return bool(_REMOTE.match(source))


def allowed_url(text: str, hosts: MediaHosts, base: httpx2.URL | None = None) -> httpx2.URL:
    """`base` is what redirected to it. The very URL that is checked is the one that is dialled."""
    verb = "redirects to" if base else "is"
    try:
        url = base.join(text) if base else httpx2.URL(text.strip())
        missing = hosts.missing_entry(url.scheme, url.raw_host.decode(), url.port)
    except (httpx2.InvalidURL, ValueError, KeyError):
        raise UnreadableImageError(f"{verb} a URL that is not valid for HTTP. {_CURE}") from None
    if missing:
        raise UnreadableImageError(
            f"{verb} a URL at {missing[:300]}, from which this server may not fetch. {_CURE}, or "
            "start Stoker with that host in --allowed-media-domains"
        )
    if url.userinfo:
        raise UnreadableImageError(f"{verb} a URL with a user's name or password. {_CURE}")
    return url


async def fetch_images(
    urls: Sequence[str], hosts: MediaHosts
) -> list[bytes | UnreadableImageError]:
    """They are begun in order."""
    if not urls:
        return []
    async with aclosing(_Fetches(hosts)) as fetches:
        return await asyncio.gather(*map(fetches.fetch, urls))


class _Fetches:
    def __init__(self, hosts: MediaHosts) -> None:
        self._hosts = hosts
        self._transport: httpx2.AsyncHTTPTransport | None = None
        self._places = asyncio.Semaphore(_MOST_AT_ONCE)
        self._deadline = asyncio.get_running_loop().time() + MOST_SECONDS
        self._bytes_left = MOST_BYTES

    async def aclose(self) -> None:
        if self._transport:
            await self._transport.aclose()

    async def fetch(self, text: str) -> bytes | UnreadableImageError:
        try:
            url = allowed_url(text, self._hosts)
            async with asyncio.timeout_at(self._deadline), self._places:
                return await self._follow(url)
        except UnreadableImageError as error:
            return error
        except TimeoutError:
            return _failure(f"a request's images may take {MOST_SECONDS} seconds")
        except (httpx2.HTTPError, OSError) as error:
            return _failure(f"the connection failed ({type(error).__name__})")

    async def _follow(self, url: httpx2.URL) -> bytes:
        self._transport = self._transport or httpx2.AsyncHTTPTransport(verify=_tls_context())
        for _ in range(1 + _MOST_REDIRECTS):
            request = httpx2.Request("GET", url, headers=_HEADERS)
            async with aclosing(await self._transport.handle_async_request(request)) as response:
                if not response.has_redirect_location:
                    return await self._body(response)
                url = allowed_url(response.headers["location"], self._hosts, url)
        raise _failure(f"it redirects more than {_MOST_REDIRECTS} times")

    async def _body(self, response: httpx2.Response) -> bytes:
        if response.status_code != httpx2.codes.OK:
            raise _failure(f"its host answered {response.status_code}")
        self._check_room(int(response.headers.get("content-length", 0)))
        chunks = []
        async for chunk in response.aiter_raw():
            self._check_room(len(chunk))
            self._bytes_left -= len(chunk)
            chunks.append(chunk)
        return b"".join(chunks)

    def _check_room(self, size: int) -> None:
        if size > self._bytes_left:
            raise _failure(f"a request's remote images may have {MOST_BYTES:,} bytes")


def _failure(why: str) -> UnreadableImageError:
    return UnreadableImageError(f"could not be fetched: {why}. {_CURE}")
