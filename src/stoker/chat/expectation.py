"""What a reply may hold. Its grammar and its parser are both made from this."""

from dataclasses import dataclass

from stoker.chat.markers import Markers
from stoker.chat.syntaxes import Offer, Syntax
from stoker.chat.thinking import Stage, Thinking


@dataclass(frozen=True, slots=True)
class Expectation:
    markers: Markers
    syntax: Syntax
    offer: Offer
    thinking: Thinking | None
    stage: Stage

    @property
    def may_reason(self) -> bool:
        return self.thinking is not None and self.stage in ("before_reasoning", "in_reasoning")

    @property
    def is_plain(self) -> bool:
        """Whether all of the reply is its answer."""
        framed = self.syntax.frames_answers or self.stage != "in_answer"
        return not (framed or self.offer.tools)
