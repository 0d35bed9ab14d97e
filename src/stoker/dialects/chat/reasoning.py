"""Whether and how long a model reasons, as each provider of chat completions asks for it."""

from pydantic import AliasChoices, Field

from stoker.core.requests import Reasoning
from stoker.dialects.foreign import spellings
from stoker.dialects.options import Budget
from stoker.dialects.wire import Body


class ReasoningOptions(Body):
    """Ollama's and OpenRouter's `reasoning`, and DeepSeek's `thinking`."""

    type: str = ""
    enabled: bool | None = None
    effort: str | None = None
    max_tokens: Budget | None = Field(
        default=None, validation_alias=AliasChoices("max_tokens", "budget_tokens")
    )


class ChatReasoningBody(Body):
    reasoning_effort: str | None = None
    thinking_budget: Budget | None = Field(None, validation_alias=spellings("thinking_budget"))
    reasoning: bool | str | ReasoningOptions = Field(
        ReasoningOptions(), validation_alias=spellings("reasoning"), union_mode="left_to_right"
    )

    def to_reasoning(self) -> Reasoning:
        match self.reasoning:
            case bool(switch):
                other = ReasoningOptions(enabled=switch)
            case str(level):
                other = ReasoningOptions(effort=level or None)
            case other:
                pass
        effort = self.reasoning_effort or other.effort
        enabled = {"enabled": True, "disabled": False}.get(other.type, other.enabled)
        budget = other.max_tokens if self.thinking_budget is None else self.thinking_budget
        return (
            Reasoning(False, None, budget)
            if effort == "none"
            else Reasoning(enabled, effort, budget)
        )
