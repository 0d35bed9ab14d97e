"""The members of an object, in any order.

A grammar that fixed the order would take an argument away from a model that had written a later
one first. Listing every order takes 2^n rules, so one rule remembers what has been written, in the
64-bit parameter that llguidance gives it. The required members take the lowest bits: one each, or
a count if they keep their order. Each optional member takes a bit while bits last, and those left
over can be written more than once.
"""

from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from stoker.chat.grammar.checker import GrammarError
from stoker.chat.grammar.lark import Lark, either

_BITS = 64
MOST_TRACKED = 56
"""An object with no more keys than this always has a bit, or a place in the count, for each."""


class _Step(NamedTuple):
    member: str
    update: str
    conditions: list[str]


@dataclass(slots=True)
class Members:
    """Each is an expression for a key and its value."""

    required: list[str] = field(default_factory=list)
    optional: list[str] = field(default_factory=list)
    unlisted: str | None = None
    ordered: bool = False
    """Whether the required ones keep their order among themselves."""
    least: int = 0
    most: int | None = None
    """This and `least` can be set only where every member is tracked."""

    def rule(self, lark: Lark, comma: str) -> str:
        steps, complete, used = self._required_steps()
        tracked, untracked = self.optional[: _BITS - used], self.optional[_BITS - used :]
        fewest = self.least - len(self.required)
        spare = _BITS if self.most is None else self.most - len(self.required)
        if fewest > len(tracked) or spare < max(fewest, 0):
            raise GrammarError("a part of it allows no value")
        if not (steps or tracked):
            return f"({self.unlisted} ({comma} {self.unlisted})*)?" if self.unlisted else '""'

        bits = f"[{used}:{used + len(tracked)}]"
        room = [f"bit_count_lt({bits}, {spare})"] if spare < len(tracked) else []
        for bit, member in enumerate(tracked, used):
            steps.append(_Step(member, f"set_bit({bit})", [f"bit_clear({bit})", *room]))
        if untracked:
            steps.append(_Step(either(*untracked), "_", []))
        if self.unlisted:  # Before the required ones, a small model would invent them without end.
            steps.append(_Step(self.unlisted, "_", complete))
        enough = [f"bit_count_ge({bits}, {fewest})"] if fewest > 0 else []

        rest, end = lark.reserve(), f'""{_if(complete + enough)}'
        options = [f"{lark.rule(s.member)} {rest}::{s.update}{_if(s.conditions)}" for s in steps]
        lark.define(
            rest, " | ".join([*(f"{comma} {each}" for each in options), end]), options="::_"
        )
        return lark.rule(" | ".join([*options, end]), options="::_") + "::0"

    def _required_steps(self) -> tuple[list[_Step], list[str], int]:
        """With the condition that all have been taken, and the number of bits that they use."""
        count, members = len(self.required), enumerate(self.required)
        if not count:
            return [], [], 0
        if self.ordered or count > MOST_TRACKED:
            bits = f"[0:{count.bit_length()}]"
            steps = [_Step(each, f"incr({bits})", [f"eq({bits}, {at})"]) for at, each in members]
            return steps, [f"eq({bits}, {count})"], count.bit_length()
        steps = [_Step(each, f"set_bit({at})", [f"bit_clear({at})"]) for at, each in members]
        return steps, [f"is_ones([0:{count}])"], count


def _if(conditions: list[str]) -> str:
    return f" %if {reduce('and({}, {})'.format, conditions)}" if conditions else ""
