"""How a model marks its reasoning, and where a prompt leaves off in it."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from stoker.core.requests import Json

Stage: TypeAlias = Literal["before_reasoning", "in_reasoning", "before_answer", "in_answer"]


@dataclass(frozen=True, slots=True)
class ThinkingMarkers:
    opening: str
    closing: str
    spacing: str = "{}"
    """The whitespace that the model writes around `closing`."""
    closing_opens_turn: bool = False
    """If so, a prompt that ends with it proves nothing."""

    @property
    def ending(self) -> str:
        """What cuts reasoning short.

        After a bare `</think>`, SmolLM3 begins to think anew. After an empty thought with no blank
        line in it, it writes `</think>` again.
        """
        return self.spacing.format(self.closing)

    def beginning(self, stage: Stage) -> str:
        """What takes a prompt from this stage to the first word of reasoning."""
        newline = "\n" if self.spacing.startswith("\n") else ""
        return self.opening + newline if stage == "before_reasoning" else ""

    def stage_after(self, prompt: str) -> Stage:
        """For a prompt that opens a new turn."""
        end = prompt.rstrip()
        if end.endswith(self.opening):
            return "in_reasoning"
        if end.endswith(self.closing) and not self.closing_opens_turn:
            return "before_answer"
        return "before_reasoning"

    def stage_within(self, begun: str) -> Stage:
        """For a prompt that ends in this beginning of a reply."""
        thinks = begun.lstrip().startswith(self.opening) and self.closing not in begun
        return "in_reasoning" if thinks else "in_answer"


@dataclass(frozen=True, slots=True)
class Switch:
    """A template's variable that turns reasoning on and off."""

    name: str
    on: object = True
    off: object = False

    def set(self, enabled: bool) -> Json:
        return {self.name: self.on if enabled else self.off}


SWITCHES = (
    Switch("enable_thinking"),
    Switch("thinking"),
    Switch("reasoning"),
    Switch("thinking_mode", "enabled", "disabled"),
    Switch("thinking_budget", -1, 0),
)
_KNOWN = (
    ThinkingMarkers(
        "<|channel|>analysis<|message|>", "<|end|><|start|>assistant", closing_opens_turn=True
    ),
    ThinkingMarkers("<|channel>thought", "<channel|>", "\n{}"),
    ThinkingMarkers("<think>", "</think>", "\n\n{}\n\n"),
    ThinkingMarkers("[THINK]", "[/THINK]"),
    ThinkingMarkers("<seed:think>", "</seed:think>"),
    ThinkingMarkers("<mm:think>", "</mm:think>"),
    ThinkingMarkers("<think:opensource>", "</think:opensource>"),
    ThinkingMarkers("<|START_THINKING|>", "<|END_THINKING|>"),
    ThinkingMarkers("<|inner_prefix|>", "<|inner_suffix|>"),
    ThinkingMarkers("<|think|>", "<|end|><|begin|>assistant", closing_opens_turn=True),
    ThinkingMarkers(" to=self<|message|>", "<|eom|><|start|>assistant"),
    ThinkingMarkers("<|open|>think<|sep|>", "<|close|>think<|sep|><|open|>response<|sep|>"),
    ThinkingMarkers("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]", "\n{}\n"),
)


def find_thinking(template: str) -> ThinkingMarkers | None:
    return next(
        (each for each in _KNOWN if each.opening in template or each.closing in template), None
    )
