"""The server's path for a chat, with a script or a coin where the model would be."""

import json
import re
from functools import cache

import numpy as np

from stoker.core.backend import Limits
from stoker.core.engine import EngineOutput, Outcome, Piece
from stoker.core.events import Finished, Timings, Usage, fold
from stoker.core.models import ModelCard
from stoker.dialects.chat import ChatBody
from stoker.engine.grammar import GrammarCompiler
from stoker.engine.output_state import OutputState
from stoker.runtime.input_processor import InputProcessor
from tests.chat.templates import TEMPLATES
from tests.support.reference import reference_dir

END = "</s>"
_BARS = "\uff5c"
_MARKER = re.compile(
    rf"<\|[^<>\s]+>|<[a-z_]+\|>|<{_BARS}[^<>\s]+{_BARS}>|{_BARS}DSML{_BARS}|\[/?[A-Z_]{{4,}}\]"
    r"|</?(?:(?:\w+:)?(?:think|tool_calls?)|start_of_turn|end_of_turn|arg_\w+|\w+:opensource)>"
    r"|</?TOOLCALL>|</param>"
)
_NEVER_IN_TEMPLATES = (
    "<|constrain|>",
    "<|python_tag|>",
    "<|tool_call_start|>",
    "<|tool_call_end|>",
    "<think>",
)
_WORDS = ('{"', '":', '",', ' "', '"}', "}\n", ">\n", "name", "call", "</", "\n\n", " the", ")]")
_LIMITS = Limits(100_000, 100_000, 100_000, 2, 256, 0)


class Bytes:
    """A token for each byte, for some words that straddle a grammar's seams, and for controls."""

    def __init__(self, controls):
        self._spellings = [bytes([byte]) for byte in range(256)] + [w.encode() for w in _WORDS]
        self._words = len(self._spellings)
        self.controls = dict(enumerate(controls, self._words))
        self._spellings += [spelling.encode() for spelling in controls]
        self.size = len(self._spellings)
        self._ids = {spelling: token for token, spelling in enumerate(self._spellings)}
        self._patterns = {
            with_controls: re.compile(
                b"|".join(map(re.escape, sorted(known, key=len, reverse=True))) + b"|.", re.DOTALL
            )
            for with_controls, known in (
                (True, self._spellings[256:]),
                (False, self._spellings[256 : self._words]),
            )
        }

    def encode(self, text, *, controls, framed=False):
        return [self._ids[part] for part in self._patterns[controls].findall(text.encode())]

    def decode(self, tokens):
        return b"".join(map(self.token_bytes, tokens)).decode(errors="replace")

    def token_bytes(self, token):
        return self._spellings[token]


class Rig:
    def __init__(self, template, *, special=True, **more_templates):
        """`special` says which of the template's markers are control tokens: all, none, a slice."""
        markers = sorted({*_MARKER.findall(template or ""), *_NEVER_IN_TEMPLATES})
        controls = markers[special] if isinstance(special, slice) else markers * special
        self.tokenizer = Bytes(["<s>", END, *controls])
        [self.end] = self.tokenizer.encode(END, controls=True)
        templates = {"default": template, **more_templates} if template else {}
        card = ModelCard(
            None, frozenset({self.end}), templates, {"bos_token": "<s>", "eos_token": END}
        )
        self.processor = InputProcessor(self.tokenizer, card)
        self._compiler = GrammarCompiler(self.tokenizer, card.end_tokens)

    def prompt(self, **body):
        return self.processor.prompter.prompt(_request(body))

    def process(self, **body):
        return self.processor.process(_request(body), _LIMITS)

    def _constraint(self, request):
        return self._compiler.compile(request.grammar_spec.grammar).new_constraint(request)

    def accepts(self, reply, **body):
        """Whether the grammar lets a model write this, and end."""
        constraint = self._constraint(self.process(**body).engine_requests[0])
        for token in [*self.tokenizer.encode(reply, controls=True), self.end]:
            if not self._allows(constraint, token):
                return False
            if token != self.end:
                constraint.advance(token)
        return True

    def parse(self, reply, *, reason="stop", **body):
        """The choice that a model's reply makes, if it comes a character at a time."""
        return self.read(self.process(**body), self.pieces(reply), reason)

    def pieces(self, reply, split=list):
        """`split` cuts each run of text between control tokens."""
        controls = {spelling: token for token, spelling in self.tokenizer.controls.items()}
        parts = re.split(f"({'|'.join(map(re.escape, controls))})", reply)
        return [
            piece
            for part in parts
            for piece in (
                [Piece(controls[part], part, control=True)]
                if part in controls
                else [Piece(0, text) for text in split(part)]
            )
        ]

    def read(self, processed, pieces, reason="stop"):
        outputs = [EngineOutput(0, (piece,)) for piece in pieces]
        outputs.append(EngineOutput(0, outcome=Outcome(reason, None, 0, 0, Timings())))
        events = [event for output in outputs for event in processed.parsers[0].feed(output)]
        return fold([*events, Finished(Usage(0, 0), Timings())]).choices[0]

    def generate(self, logits_after, **body):
        """Samples as the engine does. Returns the choice, the processed request and the steps."""
        processed = self.process(**body)
        [request] = processed.engine_requests
        reply = OutputState(
            request, self.tokenizer, request.grammar_spec and self._constraint(request)
        )
        steps = 0
        while not reply.finish_reason:
            reply.extend(logits_after(self.tokenizer.decode(reply.tokens[len(request.prompt) :])))
            steps += 1
        assert reply.failure is None
        return self.read(processed, reply.take_pieces(), reply.finish_reason), processed, steps

    def wishing(self, script):
        """A model that likes the token that `script(reply so far)` begins with."""

        def logits_after(reply):
            logits = np.zeros(self.tokenizer.size, np.float32)
            logits[self.tokenizer.encode(script(reply), controls=True)[0]] = 100
            return logits

        return logits_after

    def babbling(self):
        """A model that writes anything, with a taste for what closes things."""
        logits = np.full(self.tokenizer.size, 2, np.float32)
        logits[:256] = 0
        logits[128:256] = -2
        logits[list(b"\"'\\,]})<\n")] = 3

        def logits_after(reply):
            wishes = logits.copy()
            for marker in ("\n</parameter>\n", '<|"|>'):
                begun = max(at for at in range(len(marker)) if reply.endswith(marker[:at]))
                wishes[self.tokenizer.encode(marker[begun:], controls=True)[0]] += 9 if begun else 1
            return wishes

        return logits_after

    def _allows(self, constraint, token):
        logits = np.zeros(self.tokenizer.size, np.float32)
        constraint.apply_mask(logits)
        return logits[token] > -np.inf


@cache
def rig_for(name, special=True):
    [path] = reference_dir().glob(f"templates/*{name}*")
    return Rig(path.read_text(), special=special)


@cache
def own_rig(name, special=True):
    return Rig(TEMPLATES[name], special=special)


def tool(name, strict=False, **parameters):
    function = {"name": name, "description": f"Does {name}.", "strict": strict}
    return {"type": "function", "function": function | {"parameters": parameters or None}}


def call(call_id, name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def calls_in(choice):
    return [
        (block.name, json.loads(text)) for block, text in choice.blocks if block.kind == "tool_call"
    ]


def _request(body):
    return ChatBody.parse({"messages": [{"role": "user", "content": "Hi"}]} | body).to_request()
