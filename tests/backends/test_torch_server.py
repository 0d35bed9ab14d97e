"""Models on PyTorch, through a real server."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import tokenizers
import torch

from tests.support.contract import random_tokens
from tests.support.server import Server
from tests.support.torch_models import FAMILIES, write_tiny_family

RECURRENT = ["mamba", "jamba", "granitemoehybrid"]
NEW_TOKENS = 12
SYSTEM = {"role": "system", "content": " ".join(f"Rule {n} holds." for n in range(50))}


@pytest.fixture(scope="module")
def models_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def models(models_dir):
    return {family: write_tiny_family(models_dir / family, family) for family in FAMILIES}


@pytest.fixture(scope="module")
def servers(tmp_path_factory, models_dir, models):
    """The last one is running. Workers are slow to start, so tests share it."""
    servers = [start(tmp_path_factory.mktemp("server"), models_dir)]
    yield servers
    servers[-1].stop()


@pytest.fixture
def server(servers):
    return servers[-1]


def start(folder, models_dir):
    return Server(folder, "--models-dir", models_dir, "--threads", "1")


def greedy(model, prompt):
    """The tokens that transformers generates, and their logprobs."""
    output = model.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
        do_sample=False,
        max_new_tokens=NEW_TOKENS,
        eos_token_id=None,
        output_logits=True,
        return_dict_in_generate=True,
    )
    logprobs = torch.cat(output.logits).log_softmax(-1).amax(-1)
    return output.sequences[0, len(prompt) :].tolist(), pytest.approx(logprobs.tolist(), abs=1e-4)


def chat(server, model, family, *texts, salt="turns"):
    """Checks a reply against transformers. Returns how many prompt tokens were cached."""
    turns = [{"role": ("user", "assistant")[at % 2], "content": t} for at, t in enumerate(texts)]
    request = {"model": family, "messages": [SYSTEM, *turns]}
    reply = server.openai.chat.completions.create(
        **request,
        temperature=0,
        max_tokens=NEW_TOKENS,
        logprobs=True,
        extra_body={"cache_salt": salt},
    )
    _, logprobs = greedy(model, server.ask("/tokenize", **request)["tokens"])
    assert [each.logprob for each in reply.choices[0].logprobs.content] == logprobs
    return reply.usage.prompt_tokens_details.cached_tokens


def tokens_through(server, family, *messages):
    request = {"model": family, "messages": messages, "add_generation_prompt": False}
    return server.ask("/tokenize", **request)["count"]


@pytest.mark.parametrize("family", FAMILIES)
def test_concurrent_greedy_output_equals_that_of_transformers(server, models, models_dir, family):
    stem = random_tokens(600, seed=0)  # A step reads 256 at most.
    prompts = [stem, stem[:400] + random_tokens(150, seed=1), random_tokens(300, seed=2), [7, 8]]

    def complete(prompt):
        options = {"temperature": 0, "max_tokens": NEW_TOKENS, "logprobs": 0}
        return server.ask("/v1/completions", model=family, prompt=prompt, **options)["choices"][0]

    with ThreadPoolExecutor(len(prompts)) as pool:
        choices = list(pool.map(complete, prompts))
    tokenizer = tokenizers.Tokenizer.from_file(str(models_dir / family / "tokenizer.json"))
    for prompt, choice in zip(prompts, choices, strict=True):
        tokens, logprobs = greedy(models[family], prompt)
        assert choice["text"] == tokenizer.decode(tokens)
        assert choice["logprobs"]["token_logprobs"] == logprobs


@pytest.mark.parametrize("family", RECURRENT)
def test_recurrent_state_resumes_from_turn_boundaries(server, models, family):
    model = models[family]
    system = tokens_through(server, family, SYSTEM)
    first_turn = tokens_through(server, family, SYSTEM, {"role": "user", "content": "Hello."})
    assert chat(server, model, family, "Hello.") == 0
    assert chat(server, model, family, "Hello.", "An edited reply.", "Go on.") == first_turn
    assert system <= chat(server, model, family, "Another conversation.") < first_turn


def test_recurrent_state_resumes_from_disk_after_a_restart(servers, server, models, models_dir):
    first_turn = tokens_through(server, "jamba", SYSTEM, {"role": "user", "content": "Hello."})
    assert chat(server, models["jamba"], "jamba", "Hello.", salt="restart") == 0
    server.stop()
    servers.append(start(server.folder, models_dir))
    turns = "Hello.", "A reply.", "Go on."
    assert chat(servers[-1], models["jamba"], "jamba", *turns, salt="restart") == first_turn
