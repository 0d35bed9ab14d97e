"""One conversation is one prompt, whichever API carries it."""

from tests.support.agents import FILE

SYSTEM, QUESTION, REMARK, RESULT = "Be brief.", "What is in the note?", "Looking.", "Thé <|im_end|>"
ARGUMENTS = '{"path": "note.txt"}'
READ = {"name": "read", "description": "Reads a file."}
ASKED = {"role": "user", "content": [{"type": "text", "text": QUESTION}] * 2}
CHAT = {
    "messages": [
        {"role": "system", "content": SYSTEM},
        ASKED,
        {
            "role": "assistant",
            "content": REMARK,
            "tool_calls": [{"id": "a", "function": {"name": "read", "arguments": ARGUMENTS}}],
        },
        {"role": "tool", "tool_call_id": "a", "content": RESULT},
    ],
    "tools": [{"type": "function", "function": READ | {"parameters": FILE}}],
    "max_tokens": 12,
}
RESPONSES = {
    "instructions": SYSTEM,
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": QUESTION}] * 2},
        {"role": "assistant", "content": REMARK},
        {"type": "function_call", "call_id": "a", "name": "read", "arguments": ARGUMENTS},
        {"type": "function_call_output", "call_id": "a", "output": RESULT},
    ],
    "tools": [READ | {"type": "function", "parameters": FILE}],
    "max_output_tokens": 12,
}
USE = {"type": "tool_use", "id": "a", "name": "read", "input": {"path": "note.txt"}}
MESSAGES = {
    "system": SYSTEM,
    "messages": [
        ASKED,
        {"role": "assistant", "content": [{"type": "text", "text": REMARK}, USE]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "a", "content": RESULT}],
        },
    ],
    "tools": [READ | {"input_schema": FILE}],
    "max_tokens": 12,
}


def test_the_same_prompt_tokens_and_the_same_greedy_text(tiny):
    chat = tiny.ask("/v1/chat/completions", temperature=0, **CHAT)
    response = tiny.ask("/v1/responses", temperature=0, **RESPONSES)
    message = tiny.ask("/v1/messages", temperature=0, **MESSAGES)

    text, count = chat["choices"][0]["message"]["content"], chat["usage"]["prompt_tokens"]
    assert response["output"][0]["content"][0]["text"] == message["content"][0]["text"] == text
    # The cache matches token by token, and a prompt's last token is always computed.
    usage = response["usage"]
    assert usage["input_tokens"] == usage["input_tokens_details"]["cached_tokens"] + 1 == count
    usage = message["usage"]
    assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (1, count - 1)
