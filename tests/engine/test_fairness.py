from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

from stoker.core.fairness import RequestQueue, choose_victim, displaced_by


@dataclass(eq=False)
class Item:
    owner: str


def test_owners_take_turns_and_each_keeps_its_order():
    queue, items, order = RequestQueue(), [*map(Item, "aaabbc")], []
    for item in items:
        queue.append(item)
    while queue:
        order.append(items.index(queue.peek()))
        queue.remove(queue.peek())
    assert order == [0, 3, 5, 1, 4, 2]


def test_the_owner_with_fewest_running_goes_first():
    queue = RequestQueue()
    for owner in "abc":
        queue.append(Item(owner))
    assert queue.peek(map(Item, "aabcc")).owner == "b"


@given(st.text("abc", min_size=2))
def test_the_victim_is_never_the_oldest(owners):
    items = [*map(Item, owners)]
    victim = choose_victim(items)
    assert victim is not items[0]
    assert owners.count(victim.owner) == max(map(owners.count, owners))


def test_only_an_owner_that_holds_two_more_gives_way():
    items = [*map(Item, "aab")]
    assert displaced_by("b", items) is None
    assert displaced_by("c", items) is items[1]
