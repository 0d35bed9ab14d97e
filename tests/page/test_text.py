"""How the page draws text: Markdown, mathematics, the user's own code, and exported replies."""

import random
import re

from playwright.sync_api import expect

UNCHANGED = [
    *["2*3*4", "a*b*c", "2**3**4", "x * y * z", "(a+b)*(c+d)*(e)", "长*宽*高", "f(*args, **kw)"],
    *["*.py and *.js", "*.py,*.js", "*.*", "**/*.js, **/dist/**", "/*note*/", "a*b and c*"],
    *["5~10 or 20~30", "~/a and ~/b", "__init__.py", "__name__", "snake_case_name", "a ____ b"],
    *[r"C:\Users\*", r"\\server\share", r"logs\*.txt", r"^\$\d+\.\d$", "ends in \\", r"¯\_(ツ)_/¯"],
    *["&amp; &lt; &copy; &#65;", "?a=1&copy=2", "List<T>", "<b>x</b>", "<!-- note -->", "<a:b>"],
    *["[1]: note", "handlers[i](event)", "[run](javascript:go())", "![chart](/icon.svg)", "#"],
    *["$5 and $10", "$5-$10", "5$ or 10$", "$HOME/$USER", "${a}${b}", "$$ or $$$", "$a = $b"],
    *["echo $$ and then $$", r"\[citation needed\]"],
]
DRAWN = {
    "**a** *b* _c_ ~~d~~ `*e*`": "strong(a) em(b) em(c) del(d) code(*e*)",
    "***a*** **b *c*** *d **e** f*": "em(strong(a)) strong(b em(c)) em(d strong(e) f)",
    "**2*3*4** and **.env**, **a**/**b**": "strong(2*3*4) and strong(.env), strong(a)/strong(b)",
    "这是**“重点”**内容，**注意：**API": "这是strong(“重点”)内容，strong(注意：)API",  # noqa: RUF001
    r"2\*3, a\_b, \$5": "2*3, a_b, $5",
    "http://a.test/?a=1&copy=2_b_": "a[http://a.test/?a=1&copy=2_b](http://a.test/?a=1&copy=2_b)_",
    "[**a**](https://a.test) [`b`](b.py)": "a[https://a.test](strong(a)) [code(b)](b.py)",
    "![cat](https://a.test/c.png)": "a[https://a.test/c.png](Image: cat)",
    "3. a\n7) b": "ol(li[3.](a))ol(li[7)](b))",
    "1. a\n1. b\n   - [x] c": "ol(li[1.](a)li[1.](bul(li(☑ c))))",
    "a|b\n-|-\n1|2|3\n`x|y`|4": "tr(th(a)th(b))tr(td(1)td(2)td(3))tr(td(code(x|y))td(4))",
    "a\n---\n# b": "ahr()h2(b)",
    r"$a*b*c$, \(x_1\), $ y $ and the $n$th": "math(a∗b∗c), math(x1), math(y) and the math(n)th",  # noqa: RUF001
    "So\n$$\na\n+ b\n=\nc\n$$\nthen": "Somath(a+b=c)then",
    "1. a\n   \\[\n   x\n   + y\n   \\]": "ol(li[1.](amath(x+y)))",
    "$P(A|B)$|b\n-|-\n$5|$6": "tr(th(math(P(A|B)))th(b))tr(td($5)td($6))",
    "**$x$** costs $5, or $5% + y$": "strong(math(x)) costs $5, or math(5%+y)",
    "So $$\na\n$$\n\nor\n\n$$\nb\n$$": "So math(a)ormath(b)",
    r"\(n log n\)": "math(nlogn)",
    "`$x$`": "code($x$)",
}
REFUSED_TEX = [
    r"$\frac{1}{$",
    r"$\href{https://a.test}{x}$",
    r"$\includegraphics{/page/icon.svg}$",
    r"$\style{position:fixed}{x}$",
    r"$\ref{x}$",
    "$" + r"\left(" * 30 + r"\right)^2" * 30 + "$",
    r"$\def\a#1{\a{#1#1}}\a x$",
    r"$$\begin{alignat}{999999999}x\end{alignat}$$",
]
OWN_CODE = {
    "2*3*4 **is** <b>fine</b>;\nso is\n  - this list": [],
    "Use `a*b` here": ["`a*b`"],
    "See\n```py\nx\n\ny\n```\nand\n~~~\nopen": ["```py\nx\n\ny\n```", "~~~\nopen"],
    "Why?\ndef f(x):\n\treturn x\nThanks": ["def f(x):\n\treturn x\n"],
}
EXPORTED = {
    "# a\n\n- **b** `<T>`\n  - [c](https://a.test)\n\n> 1 < 2": None,
    "<img src=x> &amp;": "&lt;img src=x> &amp;amp;",
    "![cat](https://a.test/c.png)": "Image: [cat](https://a.test/c.png)",
    "$a<b$": "$a< b$",
    "1. a\n   ```html\n   <b>": "1. a\n\n   ```html\n   <b>\n   ```",
}
TITLES = {
    "What's new in C#, v2.0 (a_b)?": "What's new in C#, v2.0 (a_b)?",
    "1. <b> *a*\n[b](c) &lt; #": r"1\. \<b> \*a\* \[b\](c) \&lt; \#",
}
PIECES = [
    *["*", "**", "_", "__", "~", "~~", "`", "```", "~~~", "\\", "|", "#", "# ", "> ", "- ", "1. "],
    *["[", "]", "](", ")", "![", "]: ", "<", ">", "&", ";", "&#65;", "&amp;", '"', ":", "\t"],
    *["<img src=x>", "![i](http://a.test)", "http://a.test/", "\n-|-\n", "\n---\n", "\n===\n"],
    *[" ", " ", "    ", "\n", "\n", "\n\n", "\n  ", "\n    "],
]
HELPERS = """async () => {
  for (const name of ["markdown", "own_message", "literal"]) {
    Object.assign(window, await rig.module(`js/text/${name}.js`));
  }
  const { marked } = await rig.module("vendor/marked/marked.esm.js");
  window.elsewhere = (text) => marked.parse(text);
  window.drawn = (texts, draw = drawMarkdown) => {
    const node = document.createElement("div");
    for (const text of [texts].flat()) draw(node, text);
    return node;
  };
  window.outline = (node) => {
    if (node.localName === "math") return `math(${node.textContent})`;
    const inside = node.data ?? [...node.childNodes].map(outline).join("");
    if (node.data || node.matches("div, p, span, table, thead, tbody")) return inside;
    const detail = node.getAttribute("href") ?? node.dataset.marker;
    return `${node.localName}${detail ? `[${detail}]` : ""}(${inside})`;
  };
  window.readable = (node) =>
    node.data ?? [node.dataset.marker, ...[...node.childNodes].map(readable),
      node.getAttribute("href"), node.localName === "a" ? node.title : ""].join("");
}"""
OUTLINES = """async (texts) => {
  const nodes = texts.map((text) => drawn(text));
  while (nodes.some((node) => node.querySelector("[data-tex]"))) await new Promise(setTimeout);
  return nodes.map(outline);
}"""
REPLY = r"""### Sums

Let $f'(x) = \boldsymbol{\Gamma} \mathscr{L} \color{white}{y} \cancelto{0}{z}$, as
[`sum`](https://a.test) does.

```python
total = sum(number for number in range(1000))  # WIDE
print("done")
```

###### Wide

| | WIDE |
|-|-|
| a | b |

$$\text{WIDE} \kern{-900em} \rule{900em}{900em}$$""".replace("WIDE", "w" * 120)


def random_texts(count):
    rng = random.Random(0)
    words = ["a", "B", "7", "é", "字"]
    return [
        "".join(rng.choice(rng.choice([PIECES, PIECES, words])) for _ in range(rng.randint(1, 30)))
        for _ in range(count)
    ]


def shows_in_order(source, shown):
    remaining = iter(shown)
    return all(character in remaining for character in source if character.isalnum())


def open_with_helpers(visit, server):
    page = visit(server).page
    page.evaluate(HELPERS)

    def each(function, texts):
        results = page.evaluate(f"(texts) => texts.map({function})", list(texts))
        return dict(zip(texts, results, strict=True))

    return page, each


def test_a_reply_keeps_its_characters(visit, tiny):
    page, each = open_with_helpers(visit, tiny)
    assert not page.evaluate("performance.getEntries().some(({ name }) => /temml/.test(name))")
    cases = {text: text for text in [*UNCHANGED, *REFUSED_TEX]} | DRAWN
    assert dict(zip(cases, page.evaluate(OUTLINES, list(cases)), strict=True)) == cases
    directions = "(text) => [...drawn(text).children].map((each) => each.matches(':dir(rtl)'))"
    assert page.evaluate(directions, "Peace:\n\n- سلام\n\nPeace.") == [False, True, False]
    assert page.evaluate("drawn('>'.repeat(20_000) + ' a').textContent.endsWith('a')")

    texts = random_texts(500)
    shown = each("(text) => readable(drawn(text))", texts)
    assert {text: shown[text] for text in texts if not shows_in_order(text, shown[text])} == {}

    grows_the_same = """(text) => {
      const steps = [...text].map((_, end) => text.slice(0, end + 1));
      return outline(drawn(steps)) === outline(drawn(text));
    }"""
    verdicts = each(grows_the_same, [*DRAWN, *texts[:50]])
    assert [text for text, same in verdicts.items() if not same] == []


def test_own_messages_and_exports_stay_text(visit, tiny):
    _, each = open_with_helpers(visit, tiny)
    texts = random_texts(500)
    code = "(text) => [...drawn(text, drawOwnMessage).children].map((code) => code.textContent)"
    assert each(code, OWN_CODE) == OWN_CODE
    shown = each("(text) => drawn(text, drawOwnMessage).textContent", [*OWN_CODE, *texts])
    assert [text for text in shown if shown[text] != text] == []

    assert each("escaped", TITLES) == TITLES
    assert each("inertMarkdown", EXPORTED) == {text: to or text for text, to in EXPORTED.items()}
    viewed = each(r"(text) => elsewhere(`${inertMarkdown(text)}\n\n# Next`)", texts)
    live = re.compile(r"<img|<[B7]|<a(?! href=)")
    assert [text for text in texts if live.search(viewed[text])] == []
    assert [text for text in texts if not viewed[text].endswith("<h1>Next</h1>\n")] == []


def test_a_reply_can_be_used_while_it_grows(visit, tiny):
    chat = visit(tiny)
    page = chat.page
    chat.dictate(REPLY)
    chat.hold_after("print")
    chat.send("Why?\nif x:\n    go()")
    expect(chat.questions.locator("code")).to_have_css("font-family", re.compile("monospace"))
    code = chat.answer.locator("pre")
    expect(code).to_contain_text("print")
    expect(chat.answer.locator("math")).to_have_count(1)

    chat.button("Copy code").hover()
    page.mouse.down()
    code.evaluate("""(pre) => {
      pre.scrollLeft = 40;
      const text = pre.firstChild.firstChild;
      getSelection().setBaseAndExtent(text, 0, text, 5);
    }""")
    chat.release(until="```\n")
    expect(code).to_contain_text('print("done")')
    assert code.evaluate("(pre) => [pre.scrollLeft, String(getSelection())]") == [40, "total"]
    page.mouse.up()
    expect(page.get_by_text("Copied", exact=True)).to_be_attached()
    assert page.evaluate("navigator.clipboard.readText()") == re.search("total[^`]*\\)", REPLY)[0]
    chat.release()
    chat.wait()
    expect(chat.button("Copy code")).to_be_focused()

    expect(chat.answer.locator("math")).to_have_count(2)
    expect(chat.answer.locator(":is(pre, .table, .display)[tabindex='0']")).to_have_count(3)
    assert chat.answer.evaluate("(node) => node.scrollWidth <= node.clientWidth")
    chat.check_accessibility()
    page.evaluate("document.documentElement.style.colorScheme = 'dark'")
    chat.check_accessibility()
