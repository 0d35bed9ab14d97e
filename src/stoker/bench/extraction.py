"""Requests that turn a sentence into a record, and the check of their replies."""

import json
from contextlib import suppress

from stoker.bench.errors import BenchError
from stoker.bench.trial import Trial
from stoker.core.requests import Json

ORDER = {
    "customer_occupation": {"type": "string", "maxLength": 40},
    "product_name": {"type": "string", "maxLength": 40},
    "quantity_ordered": {"type": "integer", "minimum": 0, "maximum": 9999},
    "delivery_place": {"type": "string", "maxLength": 40},
    "is_paid": {"type": "boolean"},
}
MOST_TOKENS = 256

_INSTRUCTION_TOKENS = 500
_EXAMPLE = json.dumps(dict(zip(ORDER, ("chemist", "bottles", 250, "clinic", True), strict=True)))
_TASK = f"Extract each order as JSON on one line, like this: {_EXAMPLE}"
"""Without an example a model indents its JSON, which is extra work where a grammar allows it."""


def record_format(fields: Json) -> Json:
    schema = {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }
    return {"type": "json_schema", "json_schema": {"name": "record", "schema": schema}}


def check_order(text: str) -> None:
    with suppress(ValueError):
        if isinstance(record := json.loads(text), dict) and record.keys() == ORDER.keys():
            return
    raise BenchError(f"it did not finish the record {text[:100]!r}")


async def extractions(trial: Trial, count: int) -> list[Json]:
    """Requests that share one cold instruction, and have a short order each."""
    # The ruler is for prose, and would misjudge the example.
    task = await trial.client.chat(trial.fresh(_TASK), 1)
    filling = _INSTRUCTION_TOKENS - (task.prompt_tokens - trial.ruler.frame_tokens)
    system, _ = trial.fresh("")
    system["content"] += f"{trial.text(filling)}\n\n{_TASK}"
    shared = {
        "model": trial.client.model,
        "max_tokens": MOST_TOKENS,
        "temperature": 0,
        "response_format": record_format(ORDER),
    }
    orders = ({"role": "user", "content": trial.prose.order()} for _ in range(count))
    return [shared | {"messages": [system, order]} for order in orders]
