"""A client's own grammar, in GBNF or Lark."""

import pytest

from stoker.core.errors import InvalidRequestError
from tests.chat.rig import Rig, rig_for

PLAIN = Rig(None)
SUMS = """
# A number may end in a newline, and so must the line.
root   ::= sum "\\n"
sum    ::= number ("+" number)* | "(" sum ")"
number ::=
    [0-9]+ [ \\n]*  # Greedy, were it a lexeme.
"""


def following(grammar):
    return {"structured_outputs": {"grammar": grammar}}


@pytest.mark.parametrize(
    ("grammar", "allowed", "refused"),
    [
        (SUMS, "(1+2)\n", "(1+2\n"),
        (SUMS, "1+2\n", "1+2"),
        ('root ::= word "s"\r\nword ::= [a-z]+\r\n', "cats", "cat"),
        ("root ::= .{3}", "a\nb", "ab"),
        (r'root ::= "\u00e9\x41\[" [\u0100-\U00000101]', "éA[ā", "éA[a"),
        (r"root ::= [^\]a-c-] [&&/^]", "d&", "-&"),
        ('root ::= start Start\nstart ::= "a" |\nStart ::= ("#" | )"b"{1, 2}?', "a#bb", "a#bbb"),
        ('root ::= "%json" "start:"', "%jsonstart:", "%json"),
        ('?start: NUMBER ("::=" NUMBER)*\n%import common.NUMBER', "1::=2", "1::="),
        ('start: "a" "b"\n%ignore " "', "a  b", "b"),
    ],
)
def test_a_grammar_means_what_it_says(grammar, allowed, refused):
    assert PLAIN.accepts(allowed, **following(grammar))
    assert not PLAIN.accepts(refused, **following(grammar))


@pytest.mark.parametrize("grammar", ['root ::= "yes" | "no"', 'start: "yes" | "no"\n%ignore " "'])
def test_a_grammar_holds_after_the_reasoning(grammar):
    rig, reply = rig_for("Qwen3-0.6B"), "<think>\nPerhaps.\n</think>\n\nyes"
    assert rig.accepts(reply, **following(grammar))
    assert not rig.accepts(reply.replace("yes", "perhaps"), **following(grammar))
    assert rig.parse(reply, **following(grammar)).joined("text") == "yes"


@pytest.mark.parametrize(
    ("grammar", "reason"),
    [
        ('answer ::= "a"', "no rule named root"),
        ("root ::= absent", "the rule absent"),
        ('root ::= "a"\nb ::= "open', "line 2"),
        ('root ::= ("a"', "lacks a closing bracket"),
        ('root ::= * "a"', "nothing comes before"),
        (r'root ::= "\q"', r"\\q stands for no character"),
        ("root ::= <think>", "at '<think>'"),
        ("root ::= [z-a]", "range"),
    ],
)
def test_a_bad_grammar_is_refused_with_the_reason(grammar, reason):
    with pytest.raises(InvalidRequestError, match=reason):
        PLAIN.process(**following(grammar))
