"""How a model marks its reasoning, and where a prompt leaves off in it."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Stage: TypeAlias = Literal["before_reasoning", "in_reasoning", "before_answer", "in_answer"]


@dataclass(frozen=True, slots=True)
class Thinking:
    opening: str
    closing: str

    def stage_after(self, prompt: str) -> Stage:
        """For a prompt that opens a new turn."""
        end = prompt.rstrip()
        if end.endswith(self.opening):
            return "in_reasoning"
        # Harmony's closing ends with the opening of any turn, so it proves nothing.
        if end.endswith(self.closing) and self is not _HARMONY:
            return "before_answer"
        return "before_reasoning"

    def stage_within(self, begun: str) -> Stage:
        """For a prompt that ends in this beginning of a reply."""
        thinks = begun.lstrip().startswith(self.opening) and self.closing not in begun
        return "in_reasoning" if thinks else "in_answer"


_HARMONY = Thinking("<|channel|>analysis<|message|>", "<|end|><|start|>assistant")
_KNOWN = (
    _HARMONY,
    Thinking("<|channel>thought", "<channel|>"),
    Thinking("<think>", "</think>"),
    Thinking("[THINK]", "[/THINK]"),
)


def find_thinking(template: str) -> Thinking | None:
    return next(
        (each for each in _KNOWN if each.opening in template or each.closing in template), None
    )
