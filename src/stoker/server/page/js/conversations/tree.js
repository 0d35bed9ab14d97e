// A conversation's messages are a tree: each names its parent, and siblings are branches.

/** Deleted messages are left out, and their children take their place. */
export class Tree {
  #parents = new Map();
  #children = new Map();
  #byId;

  constructor(messages) {
    this.#byId = new Map(messages.map((message) => [message.id, message]));
    const oldestFirst = (a, b) => a.created - b.created || (a.id < b.id ? -1 : 1);
    for (const message of messages.filter(({ deleted }) => !deleted).sort(oldestFirst)) {
      const parent = this.#nearestKept(message.parent);
      this.#parents.set(message.id, parent);
      if (!this.#children.has(parent?.id)) this.#children.set(parent?.id, []);
      this.#children.get(parent?.id).push(message);
    }
  }

  parentOf = (message) => this.#parents.get(message.id);

  /** Of no message, the first ones. */
  childrenOf = (message) => this.#children.get(message?.id) ?? [];

  siblingsOf = (message) => this.childrenOf(this.parentOf(message));

  /** From the first message to this one. */
  pathTo(id) {
    const path = [];
    for (let at = this.#nearestKept(id); at; at = this.parentOf(at)) path.push(at);
    return path.reverse();
  }

  /** The path to this message, and on through the newest branches. */
  pathThrough(id) {
    const path = this.pathTo(id);
    for (let next; (next = this.childrenOf(path.at(-1)).at(-1));) path.push(next);
    return path;
  }

  /** Each comes after its parent. */
  all() {
    const found = [...this.childrenOf()];
    for (const message of found) found.push(...this.childrenOf(message));
    return found;
  }

  #nearestKept(id) {
    let message = this.#byId.get(id);
    while (message?.deleted) message = this.#byId.get(message.parent);
    return message;
  }
}
