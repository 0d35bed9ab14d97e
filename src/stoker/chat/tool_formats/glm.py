"""GLM's `<arg_key>` and `<arg_value>`, and the families that took them over."""

from stoker.chat.tool_formats.tagged import Tagged


class Glm45(Tagged):
    """GLM 4.5 and 4.6, and Laguna XS: a line for each tag."""

    trigger = "<tool_call>"
    after_name = "\n"
    before_key = "<arg_key>"
    after_key = "</arg_key>\n<arg_value>"
    after_value = "</arg_value>\n"
    after_values = "</tool_call>"


class Glm47(Glm45):
    """GLM 4.7, Laguna S and Spark 2.5: all on one line."""

    after_name = ""
    after_key = "</arg_key><arg_value>"
    after_value = "</arg_value>"


class Ling(Glm45):
    after_value = "</arg_value>"
    after_values = "\n</tool_call>"


class Hunyuan(Tagged):
    """Hy3."""

    trigger = "<tool_calls:opensource>"
    opening = "\n"
    before_name = "<tool_call:opensource>"
    after_name = "<tool_sep:opensource>\n"
    before_key = "<arg_key:opensource>"
    after_key = "</arg_key:opensource>\n<arg_value:opensource>"
    after_value = "</arg_value:opensource>\n"
    after_values = "</tool_call:opensource>\n"
    separator = ""
    closing = "</tool_calls:opensource>"
