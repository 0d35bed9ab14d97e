"""Hybrids and sliding windows through a real server, with the default install's back end."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.architectures import CASES
from tests.support.models import write_tiny_chat_model
from tests.support.server import Server

MODELS = ["granite4", "qwen3.5-moe", "gemma4-moe"]
SYSTEM = {"role": "system", "content": " ".join(f"Rule {n} holds." for n in range(60))}
TURNS = "Hello.", "An edited reply.", "Go on."
TWO_TOKENS = {"1000": 30, "1001": 30}  # So the text repeats itself, and some drafts are right.


def chat(server, model, *texts, **fields):
    turns = [{"role": ("user", "assistant")[at % 2], "content": t} for at, t in enumerate(texts)]
    options = {"seed": 1, "max_tokens": 60, "logprobs": True, "logit_bias": TWO_TOKENS} | fields
    return server.ask("/v1/chat/completions", model=model, messages=[SYSTEM, *turns], **options)


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_output_repeats_through_checkpoints_drafts_crowds_and_a_restart(tmp_path):
    for name in MODELS:
        write_tiny_chat_model(tmp_path / "models" / name, CASES[name][0], **CASES[name][1])
    serving = "--models-dir", tmp_path / "models"
    alone, reused, timings = {}, {}, []
    with Server(tmp_path, *serving, "--threads", 1, "--no-drafting") as server:
        for name in MODELS:
            alone[name] = chat(server, name, *TURNS, cache_salt="alone")
            chat(server, name, TURNS[0])
            reused[name] = chat(server, name, *TURNS)
            assert 256 < cached(chat(server, name, "Another conversation.")) < cached(reused[name])
        assert len(list(tmp_path.rglob("*.native"))) == len(MODELS)
    with Server(tmp_path, *serving, "--threads", 2) as server:
        for name in MODELS:
            from_disk = chat(server, name, *TURNS)
            with ThreadPoolExecutor(3) as clients:
                others = [clients.submit(chat, server, name, "Hi. " * n) for n in (1, 50, 99)]
                in_a_crowd = chat(server, name, *TURNS, cache_salt="cold")
            assert all(other.result()["choices"] != alone[name]["choices"] for other in others)
            assert 0 == cached(in_a_crowd) < cached(reused[name]) < cached(from_disk)
            timings += [reply["timings"] for reply in (from_disk, in_a_crowd)]
            for reply in reused[name], from_disk, in_a_crowd:
                assert reply["choices"] == alone[name]["choices"]
    # How much any one reply drafts depends on what its steps are measured to cost.
    accepted, drafted = (
        sum(each[f"{key}_tokens"] for each in timings) for key in ("accepted", "drafted")
    )
    assert 0 < accepted < drafted
