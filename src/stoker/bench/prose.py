"""Made-up text, different in each run, so that no cache has seen it and nothing is tuned to it."""

import random
from collections.abc import Sequence

_WORDS = {
    "person": "baker pilot nurse farmer judge sailor painter student miner tailor doctor guard",
    "deed": "found sold mended lost carried painted borrowed weighed hid opened counted built",
    "quality": "old heavy green broken narrow cheap quiet wooden bright damp round plain",
    "thing": "ladder clock basket engine letter wagon mirror kettle bridge map lantern fence",
    "link": "near behind beyond inside outside below",
    "place": "harbour market station orchard library valley school mill square tunnel inn farm",
    "time": "yesterday today overnight recently twice early late again",
}
_FUNCTION = '''\
def summarise_{thing}s(records, limit={number}):
    """Total the {thing}s of each {place}."""
    totals = {{}}
    skipped = []
    for record in records:
        if record.get("{place}") is None or record["amount"] < 0:
            skipped.append(record["id"])
            continue
        key = record["{place}"].strip().lower()
        totals[key] = totals.get(key, 0) + record["amount"]
    ranked = sorted(totals.items(), key=lambda pair: pair[1], reverse=True)
    lines = []
    for position, (name, amount) in enumerate(ranked[:limit], start=1):
        lines.append(f"{{position}}. {{name.title()}}: {{amount:.2f}}")
    if skipped:
        lines.append(f"Skipped {{len(skipped)}} records")
    return "\\n".join(lines)
'''


class Prose:
    """Two with the same seed write the same text, so that every server gets the same work."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed)

    def sentence(self) -> str:
        return self._fill("The {person} {deed} the {quality} {thing} {link} the {place} {time}.")

    def words(self, count: int) -> str:
        words: list[str] = []
        while len(words) < count:
            words += self.sentence().split()
        return " ".join(words[:count]).rstrip(".") + "."

    def mixed(self, count: int) -> list[str]:
        """Mostly queries and sentences, with some paragraphs, as a search index meets them."""
        return [self.words(round(4 * 40 ** self._random.random())) for _ in range(count)]

    def story_request(self) -> str:
        return self._fill("Write a long story about a {person} who lives by the {place}.")

    def function(self) -> str:
        return self._fill(_FUNCTION)

    def order(self) -> str:
        return self._fill("A {person} ordered {number} {thing}s for the {place}, and paid {time}.")

    def one_of(self, texts: Sequence[str]) -> str:
        return self._random.choice(texts)

    def _fill(self, form: str) -> str:
        chosen = {kind: self._random.choice(words.split()) for kind, words in _WORDS.items()}
        return form.format(number=self._random.randrange(3, 99), **chosen)
