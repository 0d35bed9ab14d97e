"""Requests in the shapes that Codex 0.177, Claude Code 2.1 and SillyTavern send."""

FILE = {
    "type": "object",
    "properties": {"path": {"enum": ["note.txt"]}},
    "required": ["path"],
    "additionalProperties": False,
}
PATCH_GRAMMAR = 'start: "BEGIN" /[a-z]+/ "END"'
_CACHED = {"cache_control": {"type": "ephemeral"}}


def _said(role, *texts):
    parts = [{"type": "input_text", "text": text} for text in texts]
    return {"type": "message", "id": f"msg_{role}_{len(texts)}", "role": role, "content": parts}


def codex_request():
    read = {"type": "function", "name": "read", "strict": False, "parameters": FILE}
    grammar = {"type": "grammar", "syntax": "lark", "definition": PATCH_GRAMMAR}
    return {
        "stream": True,
        "input": [
            _said("developer", "You fix programs."),
            _said("developer", "No skills are installed.", "Files are read-only."),
            _said("user", "<cwd>/project</cwd>", "Tidy the note."),
            {
                "type": "reasoning",
                "summary": [],
                "content": [{"type": "reasoning_text", "text": "Look first."}],
                "encrypted_content": None,
            },
            {
                "type": "function_call",
                "namespace": "files",
                "name": "read",
                "call_id": "call_1",
                "arguments": '{"path": "note.txt"}',
            },
            {
                "type": "custom_tool_call",
                "name": "patch",
                "call_id": "call_2",
                "input": "BEGINaEND",
            },
            {"type": "function_call_output", "call_id": "call_1", "output": "A blue kettle."},
            {"type": "custom_tool_call_output", "call_id": "call_2", "output": "Done."},
        ],
        "tools": [
            read,
            {"type": "custom", "name": "patch", "description": "Edits.", "format": grammar},
            {"type": "namespace", "name": "files", "description": "On disk.", "tools": [read]},
            {"type": "tool_search", "execution": "client", "parameters": FILE},
            {"type": "web_search", "external_web_access": False},
        ],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning": {"effort": "medium", "summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "a-thread",
        "text": {"verbosity": "low"},
        "client_metadata": {"session_id": "a-thread"},
    }


def claude_code_request(build="456"):
    billing = f"x-anthropic-billing-header: cc_version=2.1.358.{build}; cc_entrypoint=sdk-cli;"
    schema = FILE | {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        "stream": True,
        "system": [
            {"type": "text", "text": billing},
            {"type": "text", "text": "You fix programs.", **_CACHED},
            {"type": "text", "text": "Be brief.", **_CACHED},
        ],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Tidy the note."}]},
            {"role": "system", "content": [{"type": "text", "text": "It is May.", **_CACHED}]},
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Look first.", "signature": "unsigned"},
                    {"type": "tool_use", "id": "c1", "name": "Read", "input": {"path": "note.txt"}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "c1", "content": "A kettle.", **_CACHED}
                ],
            },
        ],
        "tools": [
            {"name": "Read", "description": "Reads.", "input_schema": schema},
            {"name": "Later", "input_schema": {"type": "object"}, "defer_loading": True},
        ],
        "metadata": {"user_id": "someone"},
        "max_tokens": 32000,
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
    }


def silly_tavern_request():
    """A text completion for llama.cpp. It has every sampler of every server, mostly turned off."""
    zero = """
        min_tokens skew smoothing_factor dry_multiplier dry_penalty_last_n top_a mirostat
        mirostat_mode xtc_probability nsigma top_n_sigma min_keep rep_pen_range repeat_last_n
        no_repeat_ngram_size top_k min_p presence_penalty frequency_penalty
    """
    one = "typical_p typical tfs smoothing_curve guidance_scale rep_pen repeat_penalty num_beams"
    return {
        **dict.fromkeys(zero.split(), 0),
        **dict.fromkeys(one.split(), 1),
        **dict.fromkeys(["max_tokens", "max_new_tokens", "n_predict", "num_predict"], 4),
        **dict.fromkeys(["stop", "stopping_strings"], ("\nUser:",)),
        **dict.fromkeys(["grammar", "negative_prompt", "custom_token_bans"], ""),
        **dict.fromkeys(["add_bos_token", "skip_special_tokens", "cache_prompt"], True),
        **dict.fromkeys(["ban_eos_token", "ignore_eos", "include_stop_str_in_output"], False),
        "prompt": "User: Hello\nBot:",
        "seed": -1,
        "json_schema": {},
        "logit_bias": [],
        "banned_strings": [],
        "dry_base": 1.75,
        "dry_allowed_length": 2,
        "dry_sequence_breakers": '["\\n", ":", "\\"", "*"]',
        "truncation_length": 2048,
    }
