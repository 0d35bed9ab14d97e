"""Speech to text."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from functools import partial

from fastapi import APIRouter, Request, Response

from stoker.core.events import Failed
from stoker.core.speech import TranscriptionRequest
from stoker.dialects.audio import AudioBody, TranscriptResponder, write_transcript
from stoker.runtime.offload import offload
from stoker.runtime.pool import Pool
from stoker.runtime.transcription import Transcription
from stoker.server.openapi import takes_form
from stoker.server.record import Record, record_of
from stoker.server.replies import StreamedResponse, report_ignored
from stoker.server.routes import ThePool
from stoker.server.uploads import read_upload
from stoker.server.waiting import until_disconnect

router = APIRouter(tags=["Speech"])

_HOW = "Send a form with the recording as its `file`, as in: curl -F file=@speech.mp3"


@router.post("/audio/transcriptions", openapi_extra=takes_form(AudioBody))
async def transcriptions(request: Request, pool: ThePool) -> Response:
    """Writes down what a recording says, in its own language."""
    return await _respond(request, pool, translate=False)


@router.post("/audio/translations", openapi_extra=takes_form(AudioBody))
async def translations(request: Request, pool: ThePool) -> Response:
    """Writes down what a recording says, in English."""
    return await _respond(request, pool, translate=True)


async def _respond(request: Request, pool: Pool, *, translate: bool) -> Response:
    record = record_of(request.scope)
    await pool.pipeline.expect_recording(record.caller.owner)
    most_bytes = request.app.state.options.max_audio_bytes
    upload = await read_upload(request, most_bytes, "--max-audio-size", _HOW)
    with ExitStack() as if_refused:
        if_refused.enter_context(upload.file)
        body = AudioBody.from_form(upload.fields)
        wanted = record.wanted = body.to_request(upload.file, translate=translate)
        if_refused.pop_all()
    admission = _admit(pool, wanted, record)
    if body.stream:
        return StreamedResponse(admission, TranscriptResponder(body))
    transcription = await until_disconnect(request.receive, _to_the_end(admission, record))
    write = partial(write_transcript, body, transcription.transcript, translated=translate)
    content, kind = await offload(len(transcription.transcript.text), write)
    return Response(content, 200, report_ignored(request.scope, transcription.ignored), kind)


@asynccontextmanager
async def _admit(
    pool: Pool, wanted: TranscriptionRequest, record: Record
) -> AsyncIterator[Transcription]:
    with wanted.audio:
        async with pool.pipeline.transcribe(wanted, record.caller.owner) as transcription:
            yield transcription


async def _to_the_end(
    admission: AbstractAsyncContextManager[Transcription], record: Record
) -> Transcription:
    async with admission as transcription:
        while not transcription.ended:
            for event in await transcription.receive():
                record.observe(event)
                if isinstance(event, Failed):
                    raise event.error
    return transcription
