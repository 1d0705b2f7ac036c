// One call: load the source, find its entry point, call it and reply.
"use strict";

const loop = require("./loop.js");
const modules = require("./modules.js");
const { decode, encode } = require("./values.js");

const { apply } = Reflect;
const { toString } = Function.prototype;

// A function's first parameter, or the bracket of a pattern or of an empty list.
const FIRST_PARAMETER = /^(?:async )?([\w$]+) ?=>|^[\w$* ]*\(\s*(?:([\w$]+)\s*[,)]|[{[)])/;

/** Returns the entry point, its owner, how it takes its input, and the names that it goes by. */
function findEntry(scopes, entries) {
  for (const [name, inputAs] of entries) {
    const owner = scopes.find((it) => Object.hasOwn(it, name) && typeof it[name] === "function");
    if (owner) return [owner[name], owner, inputAs, [name, owner[name].name]];
  }
  // A default export needs no name, and stands in for `main`.
  const main = entries.find(([name]) => name === "main");
  const fallback = scopes.find((scope) => typeof scope === "function");
  if (main && fallback) return [fallback, undefined, main[1], [fallback.name, "default"]];

  const wanted = entries.map(([name]) => `${name}(input)`).join(" or ");
  const message = `no entry point: define ${wanted}, or run the source as a script`;
  throw require("./errors.js").named("EntryPointError", message);
}

function load(path, text, entries) {
  return findEntry(modules.runMain(path, text, entries.map(([name]) => name)), entries);
}

function parametersOf([entry, , inputAs, names], path, [byName, mentionsJson]) {
  const rules = { byName, mentionsJson, asText: inputAs === "text" };
  return require("./parameters.js").read(entry, names, host("read_module", path), rules);
}

/** Spares most calls the reading of the parameters, which takes longer than they do. */
function takesWholeInput(entry, [byName], input) {
  if (byName !== "inferred") return byName === "never";
  const found = FIRST_PARAMETER.exec(toString.call(entry));
  const name = found?.[1] ?? found?.[2];
  return Boolean(found) && (!name || !input.includes(`"${name}"`));
}

function inspect(path, text, entries, rules) {
  const found = load(path, text, entries);
  const description = require("./jsdoc.js").describe(host("read_module", path), found[3]);
  const parameters = parametersOf(found, path, rules);
  const [input_schema, whole_input] = [parameters?.schema(), parameters?.wholeInput];
  return encode({ description, input_schema, whole_input });
}

function call(path, text, entries, rules, input) {
  const found = load(path, text, entries);
  const [entry, owner, inputAs] = found;
  const parameters = takesWholeInput(entry, rules, input) ? null : parametersOf(found, path, rules);
  const decoded = parameters || inputAs !== "text" ? decode(input) : undefined;
  const named = parameters?.argumentsFor(decoded);
  const asText = inputAs === "text" && !named;
  const value = loop.settle(apply(entry, owner, named ?? [asText ? input : decoded]));
  return asText && typeof value === "string" ? ["text", value] : ["value", encode(value)];
}

function preload(name) {
  try {
    modules.loadAhead(name).catch(() => {});
  } catch {
    // It fails again if the tool imports it.
  }
}

/** For the packages' build step, which wants to hear of a failure. */
function tryPackage(name) {
  try {
    loop.settle(modules.loadAhead(name));
  } catch (error) {
    require("./errors.js").report(error);
  }
}

function serve(mode, source, compiled, entries, rules, input) {
  if (mode === "session") return require("./session.js").step(source, compiled);
  const script = mode === "script";
  modules.configure({ script, source, compiled });
  loop.hooks.begin();
  try {
    const text = modules.read(source);
    if (script) {
      modules.runMain(source, text, []);
      loop.finish();
    } else if (mode === "inspect") {
      host("reply", "value", inspect(source, text, entries, rules));
    } else {
      const [kind, body] = call(source, text, entries, rules, input);
      host("reply", kind, body);
    }
  } catch (error) {
    require("./errors.js").report(error);
  }
}

module.exports = { serve, preload, tryPackage };
