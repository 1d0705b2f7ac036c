// Shows everyday data exactly as Node.js's `console.log` does. Anything else is left to Deno.
const { handOver } = require("../common/source.js").engine;

const [WIDTH, MAX_DEPTH, MAX_ITEMS] = [80, 2, 100];
const ESCAPES = { "\n": "\\n", "\t": "\\t", "\r": "\\r", "\\": "\\\\" };
const demand = (condition) => condition || handOver();
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

function quote(text) {
  const mark = ["'", '"'].find((each) => !text.includes(each));
  demand(mark && text.length <= 10_000 && !/(?![\n\t\r])[\p{Cc}\p{Cs}]/u.test(text));
  return mark + text.replace(/[\n\t\r\\]/g, (found) => ESCAPES[found]) + mark;
}

function primitive(value, indent) {
  if (typeof value === "bigint") return `${value}n`;
  if (typeof value !== "string") return Object.is(value, -0) ? "-0" : String(value);
  const isLong = value.length > 16 && value.length > WIDTH - indent - 4;
  return (isLong ? value.split(/(?<=\n)/) : [value]).map(quote).join(` +\n  ${" ".repeat(indent)}`);
}

/** Many short items of an array go in columns, which make a rough square. */
function inColumns(items, array, indent) {
  const cells = items.slice(0, MAX_ITEMS);
  demand(cells.every((cell) => /^[\n -~]*$/.test(cell))); // Other characters have other widths.
  const widths = cells.map((cell) => cell.replaceAll("\n", "").length + 2);
  const [widest, total] = [Math.max(...widths), sum(widths)];
  if (3 * widest + indent >= WIDTH || (total / widest <= 5 && widest > 8)) return items;
  const typical = Math.max(widest - 3 - Math.sqrt(widest - total / items.length), 1);
  const square = Math.round(Math.sqrt(2.5 * typical * cells.length) / typical);
  const count = Math.min(square, Math.floor((WIDTH - indent) / widest), 12);
  if (count < 2) return items;
  const toRight = items.every((_, at) => /number|bigint/.test(typeof array[at]));
  const text = cells.map((cell, at) => {
    const room = " ".repeat(Math.max(...widths.filter((_, it) => it % count === at % count)) - widths[at]);
    const endsRow = at % count === count - 1 || at === cells.length - 1;
    return toRight ? room + cell + (endsRow ? "\0" : ", ") : cell + (endsRow ? "\0" : `, ${room}`);
  });
  return [...text.join("").split("\0").slice(0, -1), ...items.slice(MAX_ITEMS)];
}

/** An error shows as its stack, which names its class even if its `name` does not. */
function errorText(error, name) {
  const { stack } = error;
  demand(typeof stack === "string" && stack.includes("\n    at") && name.endsWith("Error"));
  demand(!("cause" in error || "errors" in error) && [name, "Error"].includes(error.name));
  return stack.split("\n", 1)[0].includes(name) ? stack : stack.replace("Error", name);
}

function inspect(value, ancestors = []) {
  const indent = 2 * ancestors.length;
  if (Object(value) !== value) return primitive(value, indent);
  const [prototype, kind] = [Object.getPrototypeOf(value), {}.toString.call(value).slice("[object ".length, -1)];
  const name = prototype ? prototype.constructor?.name : "Object: null prototype";
  demand(name && (!prototype || prototype.constructor.prototype === prototype));
  demand(kind === "Object" || kind === "Error" || (kind === name && /^(Array|Map|Set|Date)$/.test(kind)));
  demand(!ancestors.includes(value) && !(Symbol.for("nodejs.util.inspect.custom") in value));
  demand(!Object.getOwnPropertySymbols(value).length && !Object.hasOwn(value, "constructor"));
  demand(kind === "Error" ? !indent : !(value instanceof Error));
  const size = kind === "Array" ? value.length : /Map|Set/.test(kind) ? value.size : undefined;
  const base = kind === "Error" ? errorText(value, name) : "";
  const isInBase = (key) => base && /^(name|message|stack)$/.test(key) && base.includes(value[key]);
  const keys = Object.keys(value).filter((key) => !isInBase(key));
  demand(/Object|Error/.test(kind) || keys.length === (kind === "Array" ? size : 0));
  if (kind === "Date") return demand(value.toJSON());
  if (base && !keys.length) return base;

  const title = base || (!prototype ? `[${name}]` : /Map|Set/.test(kind) ? `${kind}(${size})` : name);
  const [open, close] = kind === "Array" ? "[]" : [title === "Object" ? "{" : `${title} {`, "}"];
  if (!(size ?? keys.length)) return open + close;
  if (ancestors.length > MAX_DEPTH) return `[${name}]`;
  const show = (item) => inspect(item, [...ancestors, value]);
  const isData = (key) => key !== "__proto__" && "value" in (Object.getOwnPropertyDescriptor(value, key) ?? {});
  const own = (key) => demand(isData(key)) && show(value[key]);
  const items = size === undefined
    ? keys.map((key) => `${/^[A-Za-z_]\w*$/.test(key) ? key : quote(key)}: ${own(key)}`)
    : value.entries().take(MAX_ITEMS).toArray().map(([key, item]) => {
      return kind === "Array" ? own(key) : kind === "Map" ? `${show(key)} => ${show(item)}` : show(item);
    });
  if (size > MAX_ITEMS) items.push(`... ${size - MAX_ITEMS} more item${size > MAX_ITEMS + 1 ? "s" : ""}`);
  const rows = kind === "Array" && items.length > 6 ? inColumns(items, value, indent) : items;
  const line = `${open} ${items.join(", ")} ${close}`;
  // Node.js keeps a margin, whose size follows from how it counts the punctuation.
  const fits = indent + line.length + 9 <= WIDTH && !line.includes("\n") && rows.length === items.length;
  const margin = `\n${" ".repeat(indent)}`;
  return fits ? line : `${open}${margin}  ${rows.join(`,${margin}  `)}${margin}${close}`;
}

module.exports = { inspect };
