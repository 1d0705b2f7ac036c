// The two forms that run something: a tool's, and the one for code.

import { byId, element, showNotice } from "./dom.js";
import { InvalidField, jsonField, readJson, schemaField } from "./fields.js";
import { parse } from "./json.js";
import { showCall } from "./results.js";

const DRAFT = "toolcell.draft";

export function toolForm(form) {
  const { tool, version, schema, input } = form.dataset;
  let field;
  function show(isForm, value) {
    field = isForm ? schemaField(parse(schema), value) : jsonField(value);
    byId("input").replaceChildren(field.node);
    byId("as-form").ariaPressed = isForm;
    byId("as-json").ariaPressed = !isForm;
  }
  byId("as-form").onclick = () => checked(() => show(true, field.read()));
  byId("as-json").onclick = () => checked(() => show(false, field.read(true)));
  byId("as-form").parentNode.hidden = !schema;
  try {
    show(Boolean(schema), input ? parse(input) : undefined);
  } catch { // The history kept only a part of the input.
    show(false);
    field.node.value = input;
  }
  launcher(form, () => [`/v1/tools/${tool}/call`, { input: field.read(), version: Number(version) || undefined }]);
}

export function codeForm(form) {
  const controls = ["language", "mode", "source", "given"].map(byId);
  const [language, mode, source, given] = controls;
  const draft = JSON.parse(sessionStorage.getItem(DRAFT)) ?? {};
  draft.language = new URLSearchParams(location.search).get("language") ?? draft.language;
  for (const control of controls) control.value = draft[control.id] ?? control.value;
  if (!language.value) language.selectedIndex = 0;
  function update() {
    const isScript = mode.value === "run";
    given.labels[0].textContent = isScript ? "Standard input" : "Input as JSON";
    source.placeholder = isScript ? "Write a program. What it prints, draws or writes comes back." : "Define a function named main. It gets the input.";
    sessionStorage.setItem(DRAFT, JSON.stringify(Object.fromEntries(controls.map(({ id, value }) => [id, value]))));
  }
  form.addEventListener("input", update);
  update();
  indenting(source);
  launcher(form, () => {
    const rest = mode.value === "run" ? { stdin: given.value, last_value: true } : { input: readJson(given) };
    return [`/v1/${mode.value}`, { language: language.value, source: source.value, ...rest }];
  });
}

/** `request` gives the path and the body. */
function launcher(form, request) {
  const [start, stop] = [byId("start"), byId("stop")];
  form.onkeydown = (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    form.requestSubmit();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    const [path, body] = (!start.disabled && !start.hidden && checked(request)) || [];
    if (!path) return;
    const limits = ["timeout", "memory"].map((id) => [id, byId(id).value.trim() || undefined]);
    const running = new AbortController();
    stop.onclick = () => running.abort(); // The server kills a call whose client has gone.
    swap(start, stop);
    const files = await readFiles(byId("files")).catch(() => report(byId("files"), "A file has changed or gone. Choose it again."));
    if (files) {
      byId("result").scrollIntoView({ block: "nearest" });
      await showCall(path, { ...body, limits: Object.fromEntries(limits), files }, running.signal);
      // On a narrow screen the result is below the form.
      if (byId("result").getBoundingClientRect().top > innerHeight / 2) byId("result").scrollIntoView();
    }
    swap(stop, start);
  };
}

function swap(old, next) {
  next.hidden = false;
  if (document.activeElement === old) next.focus({ preventScroll: true });
  old.hidden = true;
}

function checked(action) {
  clearReport();
  try {
    return action();
  } catch (error) {
    if (!(error instanceof InvalidField)) throw error;
    report(error.control, error.message);
  }
}

function report(control, message) {
  control.after(showNotice(element("small", { id: "invalid", className: "stderr", role: "alert" }), message));
  control.ariaInvalid = true;
  control.addEventListener("input", clearReport, { once: true });
  control.closest("details")?.setAttribute("open", "");
  control.focus();
}

function clearReport() {
  byId("invalid")?.remove();
  document.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
}

async function readFiles(input) {
  const read = (file) =>
    new Promise((resolve, reject) => {
      const reader = Object.assign(new FileReader(), { onerror: reject });
      reader.onload = () => resolve([file.name, reader.result.split("base64,")[1] ?? ""]);
      reader.readAsDataURL(file);
    });
  return Object.fromEntries(await Promise.all([...input.files].map(read)));
}

function indenting(editor) {
  let lastKey;
  editor.onkeydown = (event) => {
    const isPlain = !(event.shiftKey || event.ctrlKey || event.metaKey || event.altKey || event.isComposing);
    const line = editor.value.slice(0, editor.selectionStart).split("\n").pop();
    const text = { Tab: lastKey !== "Escape" && "    ", Enter: `\n${line.match(/^[ \t]*/)[0]}` }[event.key];
    lastKey = event.key;
    // Unlike setting the value, this keeps the undo history.
    if (isPlain && text && document.execCommand("insertText", false, text)) event.preventDefault();
  };
}
