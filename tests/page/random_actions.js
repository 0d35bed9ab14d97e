// Acts on conversations at random, and returns the seeds with which something was lost.
async (seeds) => {
  const { add, conversation, deleteMessage, newMessage, restoreMessages, showBranchOf } =
    await rig.module("js/conversations/conversations.js");
  const { merge, onChange } = await rig.module("js/store/records.js");
  const words = (messages) => messages.map(({ content }) => content).join();
  let history;
  onChange((records) => history?.push(...records));

  function holds(seed) {
    let state = seed * 7919 + 1;
    const below = (bound) => (state = (state * 48271) % 2147483647) % bound;
    const id = `seed-${seed}`;
    const kept = new Set();
    history = [];
    for (let step = 0; step < 30; step++) {
      const all = conversation(id).tree.all();
      const chosen = all[below(all.length + 1)];
      const action = chosen ? below(5) : 0;
      if (action < 2) {
        kept.add(add(newMessage(id, chosen, { role: "user", content: `${step}` })).content);
      } else if (action === 2) {
        showBranchOf(chosen);
      } else {
        const gone = deleteMessage(chosen);
        if (action === 3) restoreMessages(gone);
        else kept.delete(chosen.content);
      }
    }

    const shuffled = history.splice(0).map((record) => [below(1000), record]);
    const moved = (name) => name && `copy-${name}`;
    for (const [, record] of shuffled.sort(([a], [b]) => a - b)) {
      const { id, conversation, parent, leaf } = record;
      const names = Object.entries({ id, conversation, parent, leaf });
      merge([{ ...record, ...Object.fromEntries(names.map(([key, name]) => [key, moved(name)])) }]);
    }
    if (words(conversation(moved(id)).shown) !== words(conversation(id).shown)) return false;

    const all = conversation(id).tree.all();
    const canBeShown = (message) => {
      showBranchOf(message);
      return conversation(id).shown.includes(message);
    };
    return (
      all.length === kept.size && all.every((each) => kept.has(each.content) && canBeShown(each))
    );
  }
  return [...Array(seeds).keys()].filter((seed) => !holds(seed));
};
