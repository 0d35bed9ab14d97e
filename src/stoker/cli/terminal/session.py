"""A conversation in a terminal, or one question from a pipe."""

import codecs
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress

from stoker.cli.terminal.client import Client
from stoker.cli.terminal.images import Attached, names_an_image, split_image_paths, with_names
from stoker.cli.terminal.screen import Screen
from stoker.core.errors import StokerError
from stoker.core.requests import Json

_HELP = "Ctrl-C stops a reply, Alt-Enter adds a line, /new starts again, Ctrl-D leaves."
_CUT_OFF = "The reply was cut off at the token limit."


def read_piped() -> str | Attached:
    data = sys.stdin.buffer.read()
    if b"\0" in data[:1024]:  # Few texts have one, and so few wait for the import.
        from stoker.formats.images import is_image_file

        if is_image_file(data):
            return Attached.of("The piped file", data)
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # As PowerShell writes.
    text = data.decode("utf-16" if utf16 else "utf-8-sig", "replace")
    return text.replace("\r\n", "\n").rstrip("\n")


class Session:
    def __init__(
        self,
        client: Client,
        model: str,
        system: str | None,
        images: Sequence[Attached] = (),
        detail: str = "auto",
    ) -> None:
        """`images` are for the first message."""
        self._client = client
        self._model = model
        self._opening: list[Json] = [{"role": "system", "content": system}] if system else []
        self._turns: list[Json] = []
        self._images, self._detail = list(images), detail
        self._screen = Screen()

    def answer_once(self, piped: str, prompt: str) -> None:
        """`prompt` comes last, so that questions about one text share its cached prefix."""
        self._send(prompt, piped, talkative=False)

    def converse(self) -> None:
        self._screen.note(f"{self._model} at {self._client.url}\n{_HELP}")
        for message in _typed_messages():
            match message.strip():
                case "":
                    continue
                case "/exit" | "/bye":
                    return
                case "/new" | "/clear":
                    self._turns.clear()
                    self._screen.note("A new conversation.")
                case _:
                    self._take_turn(message)

    def _take_turn(self, message: str) -> None:
        try:
            self._send(message, talkative=True)
        except KeyboardInterrupt:
            self._screen.note("Stopped.")
        except StokerError as error:
            self._screen.note(str(error), style="red")

    def _attach_paths(self, typed: str) -> str:
        """Returns the rest. Only typed text can attach a file: piped text may be anybody's."""
        if not names_an_image(typed):
            return typed
        rest, paths = split_image_paths(typed)
        if not self._client.reads_images(self._model):
            for path in paths:
                self._screen.note(f"{path} is not attached, as this model reads only text.")
            return typed
        for path in paths:
            self._images.append(Attached.read(str(path)))
            self._screen.note(f"Attached the image {path}.")
        if names_an_image(rest):
            self._screen.note("A file that the message names was not found, and is not attached.")
        return rest

    def _send(self, typed: str, piped: str = "", *, talkative: bool) -> None:
        text = "\n\n".join(filter(None, [piped, self._attach_paths(typed)]))
        images, self._images = self._images, []
        parts = [*(each.part(self._detail) for each in images), {"type": "text", "text": text}]
        try:
            self._ask(parts if images else text, talkative=talkative)
        except StokerError as error:
            raise StokerError(with_names(str(error), images)) from None

    def _ask(self, content: str | list[Json], *, talkative: bool) -> None:
        """What was written before a stop is remembered. A message with no answer is not."""
        question = {"role": "user", "content": content}
        answer = {"role": "assistant", "content": "", "reasoning_content": ""}
        messages = [*self._opening, *self._turns, question]
        try:
            with self._screen.reply(), self._client.chat(self._model, messages) as chunks:
                for chunk in chunks:
                    for choice in chunk["choices"]:
                        self._show(choice, answer, talkative=talkative)
                    if talkative and chunk.get("usage"):
                        self._screen.note(_figures(chunk["usage"], chunk["timings"]))
        finally:
            if answer["content"]:
                self._turns += [question, answer]

    def _show(self, choice: Json, answer: Json, *, talkative: bool) -> None:
        if thought := choice["delta"].get("reasoning_content"):
            answer["reasoning_content"] += thought
            if talkative:
                self._screen.write(thought, reasoning=True)
        if text := choice["delta"].get("content"):
            answer["content"] += text
            self._screen.write(text)
        if choice["finish_reason"] == "length":
            self._screen.note(_CUT_OFF)


def _typed_messages() -> Iterator[str]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.key_binding import KeyBindings

    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.newline(copy_margin=False))
    prompt = PromptSession[str]([("bold ansiyellow", "\n> ")], key_bindings=keys)
    with suppress(EOFError):
        while True:
            try:
                message = prompt.prompt()
            except KeyboardInterrupt:
                message = "" if prompt.default_buffer.text else "/exit"
            yield message


def _figures(usage: Json, timings: Json) -> str:
    figures = [f"{timings['queue_seconds'] + timings['prompt_seconds']:.2f} s to first token"]
    if seconds := timings["generation_seconds"]:
        figures.append(f"{(usage['completion_tokens'] - 1) / seconds:.1f} tokens/s")
    reused = usage["prompt_tokens_details"]["cached_tokens"]
    figures.append(f"{reused:,} of {usage['prompt_tokens']:,} prompt tokens reused")
    return ", ".join(figures)
