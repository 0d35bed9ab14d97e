"""whisper-tiny in a real server, driven by the official SDK."""

import os
import re
import socket
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
import pytest
from openai.types.audio import TranscriptionVerbose

from scripts.faster_whisper_peer import word_error_rate
from tests.operating.rig import metric, refusal
from tests.support.server import Server, wait_until
from tests.support.speech import (
    RATE,
    SENTENCE,
    STORY,
    WHISPER,
    encoded,
    silence,
    speak,
    transformers_segments,
    wav,
)

ROUTE = "/v1/audio/transcriptions"
SPANISH = "Buenos días. Me llamo María y vivo en una casa grande con mi familia."


def transcribe(server, audio=None, **fields):
    fields = {"model": WHISPER, "file": audio or wav(speak())} | fields
    return server.openai.audio.transcriptions.create(**fields)


def post(server, audio=None, route=ROUTE, **fields):
    return server.http.post(route, files={"file": audio or wav(silence(1))}, data=fields)


@contextmanager
def stream_of(server, audio):
    with server.http.stream("POST", ROUTE, files={"file": audio}, data={"stream": "true"}) as reply:
        assert reply.status_code == 200
        yield (line for line in reply.iter_lines() if line.startswith("data: "))


@contextmanager
def unread_upload(server, audio):
    """Sends a request that is not streamed, and reads nothing. Leaving hangs up."""
    request = server.http.build_request("POST", ROUTE, files={"file": audio})
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.create_connection(("127.0.0.1", request.url.port)) as client:
        client.sendall(f"POST {ROUTE} HTTP/1.1\r\n{head}\r\n".encode() + request.read())
        yield


def status_before_any_body(server):
    head = "authorization: Bearer unused\r\ncontent-type: multipart/form-data; boundary=x"
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), 60) as client:
        client.sendall(f"POST {ROUTE} HTTP/1.1\r\n{head}\r\ncontent-length: 999\r\n\r\n".encode())
        return int(client.recv(999).split()[1])


@cache
def endless():
    """Most of an hour of speech."""
    return encoded(speak(STORY), "ogg", "libopus", RATE, bit_rate=16_000) * 80


def uploads_held(server):
    """They have no names, and psutil does not list such files."""
    files = [os.path.realpath(each) for each in Path(f"/proc/{server.process.pid}/fd").iterdir()]
    folder = server.folder / "tmp"
    return [each for each in files if each.startswith(str(folder))] + list(folder.iterdir())


def test_a_browsers_recording_is_transcribed_under_openais_model_name(server):
    audio = "blob", encoded(speak(), "webm", "libopus", 48_000, live=True)
    reply = transcribe(server, audio, model="whisper-1", include=["logprobs"])
    assert word_error_rate(SENTENCE, reply.text) < 0.2
    assert reply.usage.seconds == 5
    assert "".join(each.token for each in reply.logprobs).strip() == reply.text
    assert all(-10 < each.logprob <= 0 for each in reply.logprobs)
    wait_until(lambda: re.search(rf"POST {ROUTE} 200 .*{WHISPER}, prompt 2\d\d tokens", server.log))
    assert metric(server, "requests_total", route="/audio/transcriptions", status="200")


def test_a_long_recording_agrees_with_transformers_and_streams_the_same_text(server):
    audio = wav(speak(STORY))
    reply = transcribe(server, audio, response_format="verbose_json")
    TranscriptionVerbose.model_validate(reply.model_dump())
    theirs = "".join(text for text, _, _ in transformers_segments(STORY))
    assert word_error_rate(theirs, reply.text) < 0.06
    assert (reply.language, reply.duration) == ("english", round(len(speak(STORY)) / RATE, 3))
    assert len({segment.seek for segment in reply.segments}) == 2
    times = [time for segment in reply.segments for time in (segment.start, segment.end)]
    assert times == sorted(times)
    assert reply.duration - 1.5 < times[-1] <= reply.duration

    *deltas, done = transcribe(server, audio, stream=True)
    assert [each.delta.strip() for each in deltas] == [each.text.strip() for each in reply.segments]
    assert "".join(each.delta for each in deltas) == done.text == reply.text
    assert done.usage.output_tokens > len(STORY.split())


def test_words_are_timed_from_the_recordings_start_and_a_pause_loses_none(server):
    first, second = speak("Good morning."), speak("Please open the window.")
    reply = transcribe(
        server,
        wav(silence(41), first, silence(2), second),
        response_format="verbose_json",
        timestamp_granularities=["word", "segment"],
    )
    words = {each.word.lower(): each for each in reply.words}
    assert list(words) == ["good", "morning", "please", "open", "the", "window"]
    assert reply.segments[0].start == pytest.approx(41, abs=0.3)
    assert words["morning"].end == pytest.approx(41 + len(first) / RATE, abs=0.6)
    assert words["open"].start == pytest.approx(43.4 + len(first) / RATE, abs=0.3)
    assert all(one.start <= one.end <= after.start for one, after in pairwise(reply.words))


def test_subtitles_and_plain_text(server):
    formats = ("text", "srt", "vtt")
    text, srt, vtt = (
        transcribe(server, response_format=each, language="en-GB") for each in formats
    )
    assert word_error_rate(SENTENCE, text) < 0.2
    assert re.fullmatch(rf"1\n00:00:00,000 --> 00:00:04,\d{{3}}\n{re.escape(text)}\n", srt)
    assert vtt == "WEBVTT\n\n" + re.sub(r"(\d),(\d)", r"\1.\2", srt.removeprefix("1\n"))


@pytest.mark.filterwarnings("ignore:deprecated")  # The SDK says so of translations.
def test_the_language_is_detected_chosen_or_translated(server):
    audio, verbose = wav(speak(SPANISH, "es")), {"response_format": "verbose_json"}
    reply = transcribe(server, audio, **verbose)
    assert (reply.language, "mi familia" in reply.text) == ("spanish", True)
    chosen = transcribe(server, audio, languages=["it", "pt"], **verbose)
    assert chosen.language in ("italian", "portuguese")
    reply = server.openai.audio.translations.create(model=WHISPER, file=audio, **verbose)
    assert (reply.language, "name is" in reply.text) == ("english", True)


def test_a_stray_word_does_not_settle_the_language(server):
    audio = wav(speak("Okay."), silence(35), speak(SPANISH, "es"))
    reply = transcribe(server, audio, response_format="verbose_json")
    assert (reply.language, "mi familia" in reply.text) == ("spanish", True)


def test_a_prompt_sets_the_spelling(server):
    audio = wav(speak("My name is Catherine, and I work at the theater."))
    assert "Kathryn" in transcribe(server, audio, prompt="Kathryn. Hello, Kathryn!").text


def test_a_temperature_is_used_and_a_seed_repeats_it(server):
    hot = {"temperature": 1.5, "response_format": "verbose_json", "language": "en"}
    one, same, other = (transcribe(server, extra_body={"seed": n}, **hot) for n in (1, 1, 2))
    assert one.text == same.text != other.text
    assert {segment.temperature for segment in one.segments} == {1.5}


@pytest.mark.parametrize("loudness", [0, 100, 3000])
def test_silence_and_hiss_give_no_text(server, loudness):
    audio = wav(np.random.default_rng(0).normal(0, loudness, 40 * RATE))
    reply = transcribe(server, audio, response_format="verbose_json", prompt="Thank you.")
    assert (reply.text, reply.segments, reply.duration) == ("", [], 40)
    assert [each.text for each in transcribe(server, audio, stream=True)] == [""]


def test_what_has_no_effect_is_named(server):
    reply = server.openai.audio.transcriptions.with_raw_response.create(
        model=WHISPER,
        file=wav(silence(1)),
        chunking_strategy={"type": "server_vad", "threshold": 0.5},
        keywords=["a", "b"],
        timestamp_granularities=["segment"],
        include=["logprobs"],
        response_format="text",
        prompt="word " * 300,
        extra_body={"vad_filter": True},
    )
    named = "chunking_strategy include keywords prompt.start timestamp_granularities vad_filter"
    assert sorted(reply.headers["stoker-ignored"].split(", ")) == named.split()
    sloppy = post(server, language="", model="", temperature=" 0 ", response_format="JSON")
    assert (sloppy.json()["text"], sloppy.headers.get("stoker-ignored")) == ("", None)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"response_format": "diarized_json"}, "response_format"),
        ({"response_format": "xml"}, "response_format"),
        ({"known_speaker_names[]": ["Ann", "Bob"]}, "known_speaker_names"),
        ({"language": "Klingon"}, "language"),
        ({"language": "yue"}, "language"),
        ({"language": ["en", "de"]}, "language"),
        ({"temperature": "nan"}, "temperature"),
        ({"timestamp_granularities[]": "word"}, "timestamp_granularities"),
        ({"stream": "true", "response_format": "srt"}, "stream"),
        ({"model": "tiny"}, "model"),
        ({"audio": b"Not audio.", "stream": "true"}, "file"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_name(server, fields, param):
    reply = post(server, **fields)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)


def test_a_body_that_is_no_form_with_a_file_is_told_how_to_send_one(server):
    form = {"content-type": "multipart/form-data; boundary=x"}
    for arguments in (
        {"json": {"file": "speech.mp3"}},
        {"files": {"file": (None, "speech.mp3")}},
        {"files": {"audio": b"RIFF"}},
        {"files": [("file", b"RIFF"), ("file", b"RIFF")]},
        {"content": b"--y\r\n", "headers": form},
    ):
        reply = server.http.post(ROUTE, **arguments)
        assert (reply.status_code, "curl -F file=@" in reply.text) == (400, True)


def test_keys_and_limits_hold(server):
    assert server.http.post(ROUTE, headers={"authorization": "Bearer no"}).status_code == 401
    assert refusal(post(server, model="whisper-9")) == (404, "model_not_found")
    large = post(server, wav(silence(260)))
    assert (*refusal(large), "--max-audio-size" in large.text) == (413, "request_too_large", True)
    head = b'--x\r\ncontent-disposition: form-data; name="file"; filename="a"\r\n\r\n'
    form = {"content-type": "multipart/form-data; boundary=x"}
    unannounced = server.http.post(ROUTE, content=iter([head, *[bytes(2**20)] * 9]), headers=form)
    assert refusal(unannounced) == (413, "request_too_large")
    assert post(server, bytes(2**21)).status_code == 400
    assert post(server, bytes(2**21), language="?").status_code == 400
    wait_until(lambda: not uploads_held(server))


def test_a_server_with_no_speech_model_stores_no_upload(tmp_path):
    with Server(tmp_path, "--models-dir", tmp_path) as empty:
        assert status_before_any_body(empty) == 400
        assert "needs a speech-to-text model" in post(empty, bytes(2**23)).text


def test_it_is_listed_as_what_it_is(server):
    shown = server.ask("/api/show", model=WHISPER)
    assert (shown["capabilities"], shown["details"]["family"]) == (["transcription"], "whisper")
    assert WHISPER in [each.id for each in server.openai.models.list()]
    assert f"{WHISPER}:latest" in [
        each["name"] for each in server.http.get("/api/tags").json()["models"]
    ]
    assert f"{WHISPER} (speech to text) on native" in server.log
    for route in ("/v1/chat/completions", "/v1/messages/count_tokens"):
        reply = server.post(route, model=WHISPER, messages=[{"role": "user", "content": "Hello"}])
        assert (reply.status_code, "is a speech-to-text model" in reply.text) == (400, True)


def test_requests_take_turns_and_queue_and_a_hang_up_ends_the_work(server):
    audio = endless()
    with ExitStack() as hanging_up:
        first = hanging_up.enter_context(stream_of(server, audio))
        assert "transcript.text.delta" in next(first)
        assert uploads_held(server)
        assert word_error_rate(SENTENCE, transcribe(server).text) < 0.2
        assert server.ask("/v1/completions", model="tiny", prompt="A", max_tokens=2)["choices"]

        hanging_up.enter_context(stream_of(server, audio))
        hanging_up.enter_context(unread_upload(server, audio))
        wait_until(lambda: metric(server, "requests_waiting", model=WHISPER) == 1)
        assert metric(server, "requests_running", model=WHISPER) == 2
        assert refusal(post(server)) == (429, "queue_full")
        assert refusal(post(server, audio)) == (429, "queue_full")
        assert status_before_any_body(server) == 429
    wait_until(lambda: server.log.count("the client hung up") == 3)
    assert not metric(server, "requests_running") + metric(server, "requests_waiting")
    assert not uploads_held(server)
    wait_until(lambda: all(each.status() == psutil.STATUS_SLEEPING for each in server.workers))


def test_a_lost_worker_ends_the_stream_with_an_error_and_is_replaced(server):
    with stream_of(server, endless()) as lines:
        next(lines)
        for worker in server.workers:
            worker.kill()
        assert '"code":"worker_lost"' in [*lines][-1]
    wait_until(lambda: not uploads_held(server))
    assert word_error_rate(SENTENCE, transcribe(server).text) < 0.2
