// The settings as they were typed. Each is a record, so changing one never touches another.

import { find, put } from "../store/records.js";

const BEFORE_RESET = "before reset";

const recordOf = (name, value) => ({ id: `setting:${name}`, kind: "setting", value });

export const settingOf = (name) => find(`setting:${name}`)?.value ?? "";

export function storeSettings(values) {
  put(...Object.entries(values).map(([name, value]) => recordOf(name, value)));
}

/** A second reset does not lose what the first put aside. */
export function resetSettings(names) {
  const given = names.filter(settingOf).map((name) => [name, settingOf(name)]);
  storeSettings({
    ...Object.fromEntries(given.map(([name]) => [name, ""])),
    [BEFORE_RESET]: Object.fromEntries([...putAside(), ...given]),
  });
}

export const canUndoReset = () => putAside().some(isStillEmpty);

/** What has been set since stays. */
export function undoReset() {
  storeSettings({
    ...Object.fromEntries(putAside().filter(isStillEmpty)),
    [BEFORE_RESET]: Object.fromEntries(putAside().filter((entry) => !isStillEmpty(entry))),
  });
}

const putAside = () => Object.entries(settingOf(BEFORE_RESET));

const isStillEmpty = ([name]) => !settingOf(name);
