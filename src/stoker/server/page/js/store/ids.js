// Not `randomUUID`, which is missing over plain HTTP from another machine.
export const newId = () => crypto.getRandomValues(new Uint32Array(2)).join("-");
