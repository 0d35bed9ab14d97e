"""From a request's attachments to image files that are known to decode.

A prompt needs only the size of each image. So it is made from the headers, and nothing is decoded
for one that is too long, or for the turns that it leaves out.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

from stoker.chat.attachments import as_text_only, with_readable_images
from stoker.core.abandonment import stop_if_abandoned
from stoker.core.bounds import MOST_IMAGE_CHARACTERS, MOST_IMAGES
from stoker.core.errors import InvalidRequestError, UnreadableImageError
from stoker.core.images import ImageFile, MediaSpan
from stoker.core.media_hosts import MediaHosts
from stoker.core.requests import Attachment, ChatRequest, CompletionRequest
from stoker.formats.data_urls import inline_bytes
from stoker.formats.images import check_image, image_size
from stoker.runtime.image_fetcher import fetch_images, is_remote
from stoker.runtime.offload import SizeTiers, offload
from stoker.runtime.sight import Sight

_MOST_REMEMBERED = 4096
_PIXELS_A_BYTE = 16
"""For the tiers: the largest, with its one thread, then takes all that is over 16 megapixels."""


class _HasMedia(Protocol):
    @property
    def media(self) -> Sequence[MediaSpan]: ...


_Prompt = TypeVar("_Prompt", bound=_HasMedia)
_Request = TypeVar("_Request", ChatRequest, ChatRequest | CompletionRequest)


async def without_unseen(request: _Request, sight: Sight, size: int) -> _Request:
    """For a model that reads only text, nothing is fetched or decoded."""
    if sight.processor or not (isinstance(request, ChatRequest) and request.attachments):
        return request
    return await offload(size, partial(as_text_only, request, sight.why_not))


class ImageReader:
    def __init__(self, hosts: MediaHosts) -> None:
        self._hosts = hosts
        self._decoders = SizeTiers()
        self._flaws: OrderedDict[bytes, str] = OrderedDict()
        """By the hash of each file that was decoded lately. Empty if it has none."""

    async def read(
        self, request: _Request, sight: Sight, size: int, render: Callable[[_Request], _Prompt]
    ) -> _Prompt:
        """What `render` makes of the request, in a thread. All its images are sure to decode."""
        request = await without_unseen(request, sight, size)
        if not (isinstance(request, ChatRequest) and request.attachments):
            return await offload(size, partial(render, request))
        request = await self._open(request, size)
        while True:
            prompt = await offload(size, partial(render, request))
            if not (flaws := await self._find_flaws(request.attachments, prompt.media)):
                return prompt
            request = with_readable_images(request, partial(_with_flaw, flaws))

    async def _open(self, request: ChatRequest, size: int) -> ChatRequest:
        sources = [each.source for each in request.attachments if each.source]
        _check_amount(sources)
        # The newest go first, so that a slow host in the history does not use up their time.
        urls = list(dict.fromkeys(filter(is_remote, reversed(sources))))
        fetched = dict(zip(urls, await fetch_images(urls, self._hosts), strict=True))
        size += sum(len(each) for each in fetched.values() if isinstance(each, bytes))
        work = partial(with_readable_images, request, partial(_opened, fetched))
        return await offload(max(size, sum(map(len, sources))), work)

    async def _find_flaws(
        self, images: Iterable[Attachment], media: Sequence[MediaSpan]
    ) -> dict[bytes, str]:
        shown = {id(span.image) for span in media}  # Hashing them here would hold up the loop.
        files = {each.digest: each.file for each in images if each.file and id(each.file) in shown}
        flaws = {digest: await self._flaw(digest, file) for digest, file in files.items()}
        return {digest: flaw for digest, flaw in flaws.items() if flaw}

    async def _flaw(self, digest: bytes, file: ImageFile) -> str:
        if (flaw := self._flaws.pop(digest, None)) is None:
            size = max(file.width * file.height, len(file.data)) // _PIXELS_A_BYTE
            flaw = await self._decoders.run(size, partial(_decoding_flaw, file.data))
        self._flaws[digest] = flaw
        if len(self._flaws) > _MOST_REMEMBERED:
            self._flaws.popitem(last=False)
        return flaw


def _check_amount(sources: Sequence[str]) -> None:
    """Stored responses can add up to far more than a body may hold."""
    if len(sources) > MOST_IMAGES:
        problem = f"has {len(sources):,} images, and may have {MOST_IMAGES}"
    elif sum(map(len, sources)) > MOST_IMAGE_CHARACTERS:
        problem = f"has more than {MOST_IMAGE_CHARACTERS:,} characters of images"
    else:
        return
    raise InvalidRequestError(
        f"The conversation {problem}. Leave older ones out.", param="messages"
    )


def _opened(fetched: dict[str, bytes | UnreadableImageError], part: Attachment) -> Attachment:
    if not part.source:
        return part
    stop_if_abandoned()
    try:
        data = fetched[part.source] if is_remote(part.source) else inline_bytes(part.source)
        if isinstance(data, UnreadableImageError):
            raise data
        file = ImageFile(data, *image_size(data), part.detail)
    except UnreadableImageError as error:
        return replace(part, flaw=str(error))
    return replace(part, file=file, digest=hashlib.sha256(data).digest())


def _decoding_flaw(data: bytes) -> str:
    try:
        check_image(data)
    except UnreadableImageError as error:
        return str(error)
    return ""


def _with_flaw(flaws: dict[bytes, str], part: Attachment) -> Attachment:
    return replace(part, flaw=flaws.get(part.digest, ""))
