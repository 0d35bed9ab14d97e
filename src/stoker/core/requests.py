"""What a client asks for, in no API's dialect."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

from stoker.core.images import Detail, ImageFile

Json: TypeAlias = dict[str, Any]
Role: TypeAlias = Literal["system", "user", "assistant", "tool"]

ONLY_TEXT_NOTE = "[An attachment was left out: this model reads only text.]"


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON as it came over the wire, so it may be empty or broken."""


@dataclass(frozen=True, slots=True)
class Attachment:
    """A part of a message that is not text. An image has either a source or a flaw."""

    kind: str
    """The type that the client gave it."""
    param: str
    newest: bool = False
    """Whether it is in the user's newest turn, and so must be read or refused."""
    source: str = field(default="", repr=False)
    """A URL of any kind, or base64."""
    detail: Detail = "auto"
    flaw: str = ""
    """Why it cannot be read, in words that follow its name."""
    index: int | None = None
    """Its place, if `param` is a list of images beside the text."""
    file: ImageFile | None = None
    """Set, with the hash of its data, once the source has been read."""
    digest: bytes = b""

    @property
    def name(self) -> str:
        return self.param if self.index is None else f"{self.param}[{self.index}]"


Part: TypeAlias = str | Attachment


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = None
    parts: tuple[Part, ...] = ()
    """Only if it has attachments: those, in order among the texts that `content` joins."""

    def with_parts(self, parts: Iterable[Part]) -> Self:
        parts = tuple(parts)
        texts = [part for part in parts if isinstance(part, str)]
        return replace(
            self, content="\n".join(texts), parts=parts if len(texts) < len(parts) else ()
        )


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str = ""
    parameters: Json | None = None
    strict: bool = False


@dataclass(frozen=True, slots=True)
class ToolChoice:
    mode: Literal["auto", "none", "required"] = "auto"
    names: tuple[str, ...] | None = None
    """The tools that may be called; None allows all."""
    parallel: bool = True


@dataclass(frozen=True, slots=True)
class JsonFormat:
    schema: Json
    strict: bool = False


@dataclass(frozen=True, slots=True)
class RegexFormat:
    pattern: str


@dataclass(frozen=True, slots=True)
class ChoiceFormat:
    choices: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class GrammarFormat:
    grammar: str


OutputFormat: TypeAlias = JsonFormat | RegexFormat | ChoiceFormat | GrammarFormat


@dataclass(frozen=True, slots=True)
class Reasoning:
    """None leaves a choice to the model's template."""

    enabled: bool | None = None
    effort: str | None = None
    budget: int | None = None


@dataclass(frozen=True, slots=True)
class Options:
    """What chat and plain completion have in common."""

    sampling: Mapping[str, Any] = field(default_factory=dict)
    """The fields of `Sampling` that the client set. The model's defaults fill the rest."""
    max_tokens: int | None = None
    """None takes the default; a negative number means no limit but the context."""
    stop: tuple[str, ...] = ()
    stop_tokens: tuple[int, ...] = ()
    """Ids that end the reply, as the model's own end tokens do."""
    n: int = 1
    ignore_eos: bool = False
    logprobs: int | None = None
    """How many alternatives to report beside each token; None reports no logprobs at all."""
    output_format: OutputFormat | None = None
    cache_salt: str = ""
    owner: str = ""
    """Stands for the API key. The server sets it, never the client."""
    low_priority: bool = False
    """For a job's line: it waits outside the queue, and runs only when nobody else is there."""


@dataclass(frozen=True, slots=True)
class ChatRequest:
    model: str | None
    messages: tuple[Message, ...]
    options: Options = field(default_factory=Options)
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = field(default_factory=ToolChoice)
    reasoning: Reasoning = field(default_factory=Reasoning)
    template_arguments: Json = field(default_factory=dict)
    ending: Literal["new_turn", "continue", "closed"] = "new_turn"
    """Whether the prompt opens an assistant turn, stops inside the last one, or does neither."""
    truncate: bool = False
    """Whether the oldest turns are left out of a conversation that outgrows the context."""
    ignored: tuple[str, ...] = ()
    """The parts of the wire request that had no effect."""

    @property
    def attachments(self) -> list[Attachment]:
        parts = (part for message in self.messages for part in message.parts)
        return [part for part in parts if isinstance(part, Attachment)]


@dataclass(frozen=True, slots=True)
class Snippet:
    """Code from elsewhere in a project."""

    filename: str
    text: str


@dataclass(frozen=True, slots=True)
class LineLimits:
    indent: int = 0
    """The reply ends at a line, after its first, that begins with fewer spaces and tabs."""
    seconds: float | None = None
    """This long after its first token, the reply ends with the line that it is on."""


@dataclass(frozen=True, slots=True)
class CompletionRequest:
    model: str | None
    prompts: tuple[str | tuple[int, ...], ...]
    options: Options = field(default_factory=Options)
    echo: bool = False
    suffix: str | None = None
    """Asks for the text between each prompt and this: fill-in-the-middle."""
    default_max_tokens: int | None = 16
    """If neither the request nor the model sets a limit. OpenAI's is 16; None is the context."""
    ignored: tuple[str, ...] = ()
    snippets: tuple[Snippet, ...] = ()
    """With a suffix, they go before the prompt. The last matter most."""
    line_limits: LineLimits | None = None
