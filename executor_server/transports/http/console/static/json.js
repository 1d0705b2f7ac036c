// JSON whose numbers keep their digits: each is a JSON.rawJSON, which JSON.stringify writes unchanged.

export const isNumber = (value) => JSON.isRawJSON(value);

export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !isNumber(value);

export const parse = (text) =>
  JSON.parse(text, (_, value, { source }) => typeof value === "number" ? JSON.rawJSON(source) : value);

export const format = (value) => JSON.stringify(value, null, 2);
