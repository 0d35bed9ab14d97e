// Numbers as people read them.

export const count = (value) => Math.round(value).toLocaleString("en");

export const rate = (value) => (value && value < 100 ? value.toFixed(1) : count(value));

export const percent = (share) => `${Math.round(share * 100)}%`;

export const seconds = (value) =>
  value < 1 ? `${count(value * 1000)} ms` : `${value.toFixed(1)} s`;

export const bytes = (value) =>
  value < 2 ** 30 ? `${count(value / 2 ** 20)} MiB` : `${(value / 2 ** 30).toFixed(1)} GiB`;
