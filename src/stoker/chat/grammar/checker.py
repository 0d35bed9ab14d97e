"""Asks llguidance whether it takes a grammar. It answers without the GIL."""

import hashlib
import re
import threading
import time

from llguidance import LLMatcher

from stoker.core.abandonment import stop_if_abandoned
from stoker.core.errors import InvalidRequestError

_SECONDS = 2
_SECONDS_A_MIB = 30
_VERDICTS_KEPT = 4096
_MOST_MESSAGES = 10

_verdicts: dict[bytes, tuple[bool, list[str]]] = {}
"""An agent sends the same tools in every turn."""
_lock = threading.Lock()


class GrammarError(InvalidRequestError):
    """Its message is a reason, to which the catcher adds what was being compiled."""


class Checker:
    """For one request, on one thread. A short request may take only a little processor time."""

    def __init__(self) -> None:
        self._deadline = time.thread_time() + _SECONDS

    def allow_for(self, size: int) -> None:
        self._deadline += _SECONDS_A_MIB * size / 2**20

    def check(self, grammar: str) -> list[str]:
        """Returns the warnings."""
        stop_if_abandoned()
        if time.thread_time() > self._deadline:
            raise InvalidRequestError(
                "The schemas of this request take too long to compile. Send fewer, or with fewer "
                "references and alternatives."
            )
        key = hashlib.sha256(grammar.encode()).digest()
        if not (verdict := _verdicts.get(key)):
            failed, messages = LLMatcher.validate_grammar_with_warnings(grammar)
            verdict = failed, list(dict.fromkeys(map(_reason, messages)))
            _keep(key, verdict)
        failed, messages = verdict
        if failed:
            raise GrammarError(messages[0])
        return messages


def _keep(key: bytes, verdict: tuple[bool, list[str]]) -> None:
    if len(verdict[1]) <= _MOST_MESSAGES:
        with _lock:
            _verdicts[key] = verdict
            if len(_verdicts) > _VERDICTS_KEPT:
                del _verdicts[next(iter(_verdicts))]


def _reason(message: str) -> str:
    """Without the place and the excerpt, which are in a grammar that the client never saw."""
    reason = re.split(r"\n +\d+ \| ", message)[0]
    reason = re.sub(r"^(at )?\d+\(\d+\): (failed to compile JSON schema: )?", "", reason)
    words = " ".join(word for word in reason.split() if word.strip("^"))
    return words if len(words) < 400 else f"{words[:200]} ... {words[-200:]}"
