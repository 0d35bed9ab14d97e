"""What a reply may hold. Its grammar and its parser are both made from this."""

from dataclasses import dataclass

from stoker.chat.markers import Markers
from stoker.chat.thinking import Stage, ThinkingMarkers
from stoker.chat.tool_formats import ToolCallFormat, ToolPolicy


@dataclass(frozen=True, slots=True)
class Expectation:
    markers: Markers
    call_format: ToolCallFormat
    policy: ToolPolicy
    thinking: ThinkingMarkers | None
    stage: Stage
    mid_thought: bool = False
    """Whether the client has the start of the reasoning, so that whitespace is part of it."""

    @property
    def may_reason(self) -> bool:
        return self.thinking is not None and self.stage in ("before_reasoning", "in_reasoning")

    @property
    def is_plain(self) -> bool:
        """Whether all of the reply is its answer."""
        framed = self.call_format.frames_answers or self.stage != "in_answer"
        return not (framed or self.policy.tools)
