"""One client's heavy request leaves the server to the others. The soak shows how promptly."""

import asyncio
import pickle
import threading

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stoker.catalog import find_model
from stoker.core.backend import Limits
from stoker.core.events import Delta, TokenLogprob
from stoker.core.requests import CompletionRequest, Options
from stoker.dialects.wire import encode_json
from stoker.engine.sampler import Sampler
from stoker.runtime.input_processor import InputProcessor
from stoker.server.replies import _json_pieces, _write
from stoker.tokenizer import load_tokenizer
from tests.operating.rig import CHAT, COMPLETE, ENDLESS, HELLO, metric, unread_request
from tests.support.server import wait_until


def test_with_no_keys_one_request_cannot_hold_the_whole_batch(tiny):
    with unread_request(tiny, COMPLETE, ENDLESS):
        wait_until(lambda: tiny.http.get("/").json()["models"][0]["waiting"])
        assert tiny.ask(CHAT, messages=HELLO, max_tokens=2)["choices"]
        assert tiny.http.get("/").json()["models"][0]["waiting"]
    wait_until(lambda: not metric(tiny, "requests_running"))


def test_a_hang_up_ends_the_counting_of_tokens(tiny):
    def hang_ups():
        return metric(tiny, "requests_total", route="/tokenize", status="499")

    before = hang_ups()
    with unread_request(tiny, "/tokenize", {"prompt": " cat" * 300_000}):
        pass
    wait_until(lambda: hang_ups() > before)


def test_the_prompts_of_a_request_share_one_logit_bias(tiny_folder):
    processor = InputProcessor(*load_tokenizer(find_model(str(tiny_folder))))
    options = Options(sampling={"logit_bias": {7: 1.5}})
    limits = Limits(64, 512, 64, max_handles=2, batch_tokens=64, memory=0)
    processed = processor.process(CompletionRequest(None, ("a", "b"), options), limits)
    one, other = (
        Sampler(request.sampling, 0, (), processor.tokenizer)
        for request in pickle.loads(pickle.dumps(processed.engine_requests))
    )
    assert np.shares_memory(one._biases, other._biases)


def test_many_logprobs_are_written_off_the_event_loop():
    def thread_that_writes(count):
        scored = TokenLogprob(b"a", -1.0, ((b"b", -2.0),) * 20)
        events = [Delta(0, "a", (scored,) * count)]
        return asyncio.run(_write(events, lambda _: threading.current_thread()))

    assert thread_that_writes(1) is threading.current_thread()
    assert thread_that_writes(1000) is not threading.current_thread()


@given(
    st.recursive(
        st.none() | st.text(max_size=2),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=2), inner),
        max_leaves=8,
    )
)
def test_json_written_in_pieces_is_the_same(value):
    assert b"".join(_json_pieces(value, levels=2)) == encode_json(value)
