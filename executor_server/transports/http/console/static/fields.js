// A form made from a JSON Schema. Whatever has no control of its own is edited as JSON.
//
// A field is {node, read}. `read` gives its value, or undefined if it is left out, and throws an
// InvalidField for text that is not of its type, or for a required one that is empty, unless it is
// told `isDraft`. Every other check is the server's.

import { element } from "./dom.js";
import { format, isNumber, isObject, parse } from "./json.js";

// A schema may refer to itself, or multiply through its references.
const MAX_DEPTH = 8;
const MAX_PARTS = 10_000;
const BOUNDS = { minimum: "≥", exclusiveMinimum: ">", maximum: "≤", exclusiveMaximum: "<" };

let lastId = 0;

export class InvalidField extends Error {
  constructor(control, message) {
    super(message);
    this.control = control;
  }
}

export function schemaField(schema, value) {
  return field(schema, value, { name: "Input", required: false, depth: 0, form: { root: schema, count: 0 } });
}

export function jsonField(value) {
  const control = jsonControl({}, value);
  Object.assign(control.input, { ariaLabel: "Input as JSON", className: "mono tall" });
  return { node: control.input, read: control.read };
}

export function readJson(input) {
  try {
    return input.value.trim() ? parse(input.value) : undefined;
  } catch (error) {
    throw new InvalidField(input, `This is not valid JSON: ${error.message}`);
  }
}

function field(given, value, place) {
  const schema = simplified(given, place.form.root);
  if (value === undefined && schema.default !== null) value = schema.default;
  place.form.count += 1 + Object.keys(schema.enum ?? schema.properties ?? {}).length;
  const hasRoom = place.depth < MAX_DEPTH && place.form.count < MAX_PARTS;
  const group = hasRoom && groupFor(schema, value);
  if (group) return place.depth ? nested(group, schema, value, place) : group(schema, value, place);
  const { input, read, kind } = (hasRoom ? controlFor(schema, value, place) : jsonControl)(schema, value, place);
  input.id = `field-${++lastId}`;
  const about = description(schema, input);
  const label = element("label", { htmlFor: input.id }, ...caption(schema, place, kind));
  const node = element("div", { className: "field" }, label, input, about);
  input.ariaRequired = place.required;
  return {
    node,
    read(isDraft) {
      const result = read();
      if (result !== undefined || !place.required) return result;
      if (schema.nullable) return null;
      if (kind === "string") return "";
      if (!isDraft) throw new InvalidField(input, "This needs a value.");
    },
  };
}

/** Follows local references, and turns "this or null" into this, marked `nullable`. */
function simplified(schema, root, steps = 0) {
  if (!isObject(schema) || steps > MAX_DEPTH) return {};
  const { $ref, anyOf, oneOf, allOf, ...own } = schema;
  if (typeof $ref === "string" && /^#(\/|$)/.test($ref)) {
    const keys = $ref.split("/").slice(1).map((key) => key.replaceAll("~1", "/").replaceAll("~0", "~"));
    return { ...simplified(keys.reduce((part, key) => part?.[key], root), root, steps + 1), ...own };
  }
  const choices = anyOf ?? oneOf ?? allOf;
  if (Array.isArray(choices) && !own.type) {
    const others = choices.filter((choice) => choice?.type !== "null");
    const nullable = others.length < choices.length;
    if (others.length === 1) return { nullable, ...simplified(others[0], root, steps + 1), ...own };
    if (others.every((choice) => choice?.const !== undefined)) own.enum = others.map((choice) => choice.const);
    return { nullable, ...own };
  }
  if (Array.isArray(own.type)) {
    const others = own.type.filter((type) => type !== "null");
    return { ...own, nullable: others.length < own.type.length, type: others.length === 1 && others[0] };
  }
  return own.const === undefined ? own : { ...own, enum: [own.const] };
}

function caption(schema, { name, required, depth }, kind) {
  const bounds = Object.entries(BOUNDS).filter(([key]) => isNumber(schema[key]));
  const notes = [kind, ...bounds.map(([key, sign]) => `${sign} ${schema[key].rawJSON}`), depth && !required && "optional"];
  return [element("bdi", {}, name), " ", element("small", {}, notes.filter(Boolean).join(" · "))];
}

function description(schema, described) {
  if (typeof schema.description !== "string") return null;
  const id = `about-${++lastId}`;
  described.setAttribute("aria-describedby", id);
  return element("small", { id }, schema.description);
}

// Single values. A control is chosen only if it can hold the value that it starts with.

function controlFor(schema, value, { required }) {
  const isNew = value === undefined;
  const options = optionsOf(schema);
  if (options) return isNew || options.some((each) => format(each) === format(value)) ? choiceControl : jsonControl;
  if (["integer", "number"].includes(schema.type) && (isNew || isNumber(value))) return numberControl;
  const isText = typeof value === "string" && !value.includes("\r") && (value || (required && !schema.nullable));
  return schema.type === "string" && (isNew || isText) ? textControl : jsonControl;
}

const optionsOf = (schema) => Array.isArray(schema.enum) ? schema.enum : schema.type === "boolean" && [true, false];

function choiceControl(schema, value, { required }) {
  const options = optionsOf(schema);
  const input = element("select", {}, element("option", {}, !required ? "Not set" : schema.nullable ? "null" : "Choose…"));
  for (const each of options) {
    input.append(element("option", { selected: format(each) === format(value) }, typeof each === "string" && each ? each : JSON.stringify(each)));
  }
  return { input, kind: schema.enum ? "choice" : "boolean", read: () => options[input.selectedIndex - 1] };
}

function numberControl(schema, value) {
  // An input of the type "number" would round a long one.
  const input = element("input", { value: value?.rawJSON ?? "", autocomplete: "off" });
  if (Number(schema.minimum?.rawJSON) >= 0) input.inputMode = schema.type === "integer" ? "numeric" : "decimal";
  function read() {
    const text = input.value.trim().replace(/^\+/, "").replace(/^(-?)\./, "$10.").replace(/^(-?)0+(?=\d)/, "$1");
    if (!text) return undefined;
    if (/^-?\d+(\.\d+)?(e[+-]?\d+)?$/i.test(text)) return JSON.rawJSON(text);
    throw new InvalidField(input, `Give a number, such as ${schema.type === "integer" ? "12" : "12.5"}.`);
  }
  return { input, read, kind: schema.type };
}

function textControl(_, value) {
  const input = element("textarea", { rows: 1, value: value ?? "", autocapitalize: "off" });
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.ctrlKey || event.metaKey || event.isComposing) return;
    event.preventDefault();
    input.form.requestSubmit();
  };
  return { input, kind: "string", read: () => input.value || undefined };
}

function jsonControl(_, value) {
  const input = element("textarea", { className: "mono", rows: 2, value: format(value) ?? "", spellcheck: false, autocapitalize: "off" });
  return { input, kind: "JSON", read: () => readJson(input) };
}

// Values that hold others.

function groupFor(schema, value) {
  const isNew = value === undefined;
  if (schema.enum) return null;
  if (schema.type === "array" && isObject(schema.items) && !schema.prefixItems) {
    return (isNew || Array.isArray(value)) && list;
  }
  if (!isNew && !isObject(value)) return null;
  if (isObject(schema.properties) && (Object.keys(schema.properties).length || !schema.additionalProperties)) {
    return Object.keys(value ?? {}).every((key) => Object.hasOwn(schema.properties, key)) && record;
  }
  return isObject(schema.additionalProperties) && mapping;
}

/** A group inside another. One that may be left out is built only when it is ticked. */
function nested(group, schema, value, place) {
  const node = element("fieldset");
  const title = caption(schema, place, group === list ? "list" : "object");
  const canBeOff = !place.required || schema.nullable;
  const tick = canBeOff && element("input", { type: "checkbox", checked: value !== undefined });
  node.append(element("legend", {}, ...tick ? [element("label", {}, tick, ...title)] : title), description(schema, node) ?? "");
  const isOn = () => !tick || tick.checked;
  let inner;
  function update() {
    if (isOn() && !inner) node.append((inner = group(schema, value, place)).node);
    if (inner) inner.node.hidden = !isOn();
  }
  if (tick) tick.onchange = update;
  update();
  return { node, read: (isDraft) => isOn() ? inner.read(isDraft) : place.required ? null : undefined };
}

function record(schema, value, { depth, form }) {
  const needed = new Set(Array.isArray(schema.required) ? schema.required : []);
  const values = new Map(Object.entries(value ?? {}));
  const fields = Object.entries(schema.properties)
    .sort(([one], [other]) => needed.has(other) - needed.has(one))
    .map(([name, part]) => {
      // A value that was given is shown as it is: a default does not fill its gaps.
      const shown = value && !values.has(name) ? { ...simplified(part, form.root), default: undefined } : part;
      return [name, field(shown, values.get(name), { name, required: needed.has(name), depth: depth + 1, form })];
    });
  const node = element("div", { className: "fields" });
  for (const [, each] of fields) node.append(each.node);
  if (!fields.length) node.append(element("p", { className: "muted" }, "There is nothing to fill in."));
  const read = (isDraft) => Object.fromEntries(fields.map(([name, each]) => [name, each.read(isDraft)]).filter(([, part]) => part !== undefined));
  return { node, read };
}

function list(schema, value, { depth, form }) {
  const item = (start) => field(schema.items, start, { name: "Item", required: true, depth: depth + 1, form });
  return rows(value ?? [undefined], item, "Add an item");
}

function mapping(schema, value, { depth, form }) {
  const part = (name, own, start) => field(own, start, { name, required: true, depth: depth + 1, form });
  function entry([name, start] = []) {
    const parts = [part("Key", { type: "string" }, name), part("Value", schema.additionalProperties, start)];
    return { node: element("div", { className: "fields" }, ...parts.map((each) => each.node)), read: (isDraft) => parts.map((each) => each.read(isDraft)) };
  }
  const { node, read } = rows(value ? Object.entries(value) : [undefined], entry, "Add an entry");
  function readUnique(isDraft) {
    const entries = read(isDraft);
    const result = Object.fromEntries(entries);
    if (Object.keys(result).length < entries.length) throw new InvalidField(node.querySelector("textarea"), "Two entries have the same key.");
    return result;
  }
  return { node, read: readUnique };
}

function rows(values, make, label) {
  const fields = new Set();
  const add = element("button", { type: "button", className: "small" }, label);
  const node = element("div", { className: "fields" }, add);
  function append(value) {
    const each = make(value);
    const remove = element("button", { type: "button", className: "small", ariaLabel: "Remove", title: "Remove" }, "×");
    const row = element("div", { className: "row" }, each.node, remove);
    remove.onclick = () => {
      fields.delete(each);
      row.remove();
      add.focus();
    };
    fields.add(each);
    add.before(row);
    return row;
  }
  for (const value of values) append(value);
  add.onclick = () => append().querySelector("input, select, textarea, button").focus();
  return { node, read: (isDraft) => [...fields].map((each) => each.read(isDraft)).filter((part) => part !== undefined) };
}
