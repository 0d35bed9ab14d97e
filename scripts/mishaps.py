"""What goes wrong on real servers, for `soak.py`. During each, a bystander times short requests."""

import asyncio
import json
import shutil
import time
from contextlib import suppress

import httpx2

CHAT, COMPLETE = "/v1/chat/completions", "/v1/completions"
SHORT_CHAT = {"messages": [{"role": "user", "content": "Hello!"}], "max_tokens": 1}
MOST_HEALTH_SECONDS = 1.0
MOST_CHAT_SECONDS = 2.0
LOAD_SECONDS = 8
"""After this long, a heavy client hangs up."""


def words(count, salt=0):
    return f"{salt} " + " cat" * count


async def send(http, path, body, *, seconds=LOAD_SECONDS, allowed=(200,)):
    content = await asyncio.to_thread(json.dumps, body)
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            response = await http.post(path, content=content)
            assert response.status_code in allowed, response.text[:300]


class Mishaps:
    def __init__(self, model, models_dir):
        self._model = model
        self._copy = models_dir / "copy"
        self._rows = []
        self.faults = []
        models_dir.mkdir()

    async def run(self, url, keys, server, which):
        self._server = server
        every = [
            self.nothing,
            self.long_prompts_and_hang_ups,
            self.huge_texts_to_count,
            self.slow_regex,
            self.many_logprobs,
            self.huge_logit_bias,
            self.many_system_messages,
            self.many_stop_strings,
            self.many_unknown_keys,
            self.replaced_files,
            self.nan_weights,
        ]
        for mishap in every[which]:
            async with self._client(url, keys[0]) as http, self._client(url, keys[1]) as bystander:
                await self._watch(mishap, http, bystander)

    def table(self):
        head = "Longest wait of a bystander, in seconds\n/health    chat  during"
        return "\n".join([head, *("{:7.2f} {:7.2f}  {}".format(*row) for row in self._rows)])

    async def nothing(self, _):
        await asyncio.sleep(2)

    async def long_prompts_and_hang_ups(self, http):
        body = {"prompt": [words(6000, salt) for salt in range(200)]}
        await asyncio.gather(*(send(http, COMPLETE, body, seconds=1) for _ in range(6)))

    async def huge_texts_to_count(self, http):
        body = {"prompt": words(900_000)}
        await asyncio.gather(*(send(http, "/tokenize", body, seconds=3) for _ in range(8)))

    async def slow_regex(self, http):
        body = SHORT_CHAT | {"n": 8, "structured_outputs": {"regex": "((a{100}){100}){100}"}}
        await send(http, CHAT, body, allowed=(200, 400))

    async def many_logprobs(self, http):
        prompts = [words(1000, salt) for salt in range(20)]
        body = {"prompt": prompts, "echo": True, "logprobs": 20, "max_tokens": 0}
        await send(http, COMPLETE, body, seconds=300)

    async def huge_logit_bias(self, http):
        bias = dict.fromkeys(range(100, 49_100), 0.5)
        body = {"prompt": [words(1, salt) for salt in range(400)], "logit_bias": bias}
        await send(http, COMPLETE, body | {"max_tokens": 1})

    async def many_system_messages(self, http):
        messages = [{"role": "system", "content": "Be brief."}, *SHORT_CHAT["messages"]] * 5000
        await send(http, CHAT, {"messages": messages}, allowed=(400,))

    async def many_stop_strings(self, http):
        """The reply is all equals signs, with which each of them begins."""
        token = (await http.post("/tokenize", json={"prompt": "=" * 16})).json()["tokens"][-1]
        stop = ["=" * 999 + "x", *(f"={at:02}" + "y" * 997 for at in range(63))]
        body = {"prompt": "=", "n": 64, "max_tokens": 40, "logit_bias": {token: 100}, "stop": stop}
        await send(http, COMPLETE, body)

    async def many_unknown_keys(self, http):
        await send(
            http, CHAT, SHORT_CHAT | {f"key {at}": 1 for at in range(450_000)}, allowed=(400,)
        )

    async def replaced_files(self, http):
        """Each template has its own length, which shows in the usage."""
        self._link_copy()
        for count in (3, 5):
            (self._copy / "chat_template.jinja").write_text("a" + " a" * (count - 1))
            reply = (await http.post(CHAT, json=SHORT_CHAT | {"model": "copy"})).json()
            assert reply["usage"]["prompt_tokens"] == count, reply
        await self._remove_copy(http)

    async def nan_weights(self, http):
        self._link_copy()
        weights = min(self._copy.glob("*.safetensors"))
        source = weights.resolve()
        weights.unlink()
        await asyncio.to_thread(shutil.copyfile, source, weights)
        with weights.open("r+b") as file:
            file.seek(-64, 2)
            file.write(b"\xff" * 64)  # NaN in every floating-point format.
        reply = (await http.post(CHAT, json=SHORT_CHAT | {"model": "copy"})).json()
        assert reply["error"]["code"] == "non_finite_logits", reply
        await self._remove_copy(http)

    def _link_copy(self):
        self._workers = len(self._server.children())
        self._copy.mkdir()
        for path in self._model.iterdir():
            if path.name != "chat_template.jinja":
                (self._copy / path.name).symlink_to(path)

    async def _remove_copy(self, http):
        shutil.rmtree(self._copy)
        await http.get("/v1/models")
        async with asyncio.timeout(60):
            while len(self._server.children()) > self._workers:  # noqa: ASYNC110
                await asyncio.sleep(0.1)

    async def _watch(self, mishap, http, bystander):
        name = mishap.__name__.replace("_", " ")
        await bystander.post(CHAT, json=SHORT_CHAT)  # Its worker may just have been killed.
        happening = asyncio.create_task(mishap(http))
        try:
            health, chat, _ = await asyncio.gather(
                self._longest(lambda: bystander.get("/health"), happening),
                self._longest(lambda: bystander.post(CHAT, json=SHORT_CHAT), happening),
                happening,
            )
        except Exception as error:
            self.faults.append(f"{name}: {error!r}")
        else:
            self._rows.append((health, chat, name))
            if health > MOST_HEALTH_SECONDS or chat > MOST_CHAT_SECONDS:
                self.faults.append(f"{name}: a bystander waited too long.")

    @staticmethod
    async def _longest(ask, happening):
        """It goes on for a while afterwards, as work may outlive its client."""
        longest, after = 0.0, 0
        while after < 10:
            began = time.monotonic()
            (await ask()).raise_for_status()
            longest = max(longest, time.monotonic() - began)
            after += happening.done()
            await asyncio.sleep(0.1)
        return longest

    @staticmethod
    def _client(url, key):
        headers = {"authorization": f"Bearer {key}"}
        return httpx2.AsyncClient(
            base_url=url, headers=headers, timeout=300, trust_env=False, verify=False
        )
