// Sends a call, and shows its logs as they come and then its result.

import { colourJson } from "./colours.js";
import { byId, element, showNotice } from "./dom.js";
import { format, parse } from "./json.js";
import { lines, post } from "./server.js";

const PICTURES = new Set(["image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml"]);
const MAX_SHOWN = 200_000;

const downloads = [];
let isScrollDue = false;

export async function showCall(path, body, signal) {
  const log = element("pre", { className: "log", tabIndex: 0, role: "log", ariaLabel: "Logs" });
  const logs = section("Logs", log);
  const output = byId("output");
  const waiting = element("p", { className: "hint" }, "Waiting for output…");
  output.replaceChildren(waiting);
  downloads.splice(0).forEach(URL.revokeObjectURL);
  showState("running");
  try {
    for await (const line of lines(await post(path, body, { accept: "application/x-ndjson", signal }))) {
      const event = parse(line);
      if (event.error) throw new Error(event.error.message);
      if (event.result) return showResult(event.result, log.hasChildNodes() && logs);
      if (!logs.isConnected) output.replaceChildren(logs);
      addLog(log, event.log);
    }
    throw new Error("The connection ended before the result came.");
  } catch (error) {
    waiting.remove();
    showState(signal.aborted ? "stopped" : "failed");
    const notice = element("p", { className: signal.aborted ? "notice" : "notice bad", role: "alert" });
    output.prepend(showNotice(notice, signal.aborted ? "You stopped this call." : error.message));
  }
}

function addLog(log, { stream, text }) {
  // Measuring lays the whole log out, so it is done once for each frame.
  if (!isScrollDue && log.scrollHeight - log.scrollTop - log.clientHeight < 30) {
    isScrollDue = true;
    requestAnimationFrame(() => {
      log.scrollTop = log.scrollHeight;
      isScrollDue = false;
    });
  }
  if (log.lastChild?.className !== stream) log.append(element("span", { className: stream }));
  log.lastChild.append(text);
}

function showState(status) {
  const badge = element("span", { className: "badge status" }, status.replaceAll("_", " "));
  badge.dataset.status = status;
  byId("state").replaceChildren(badge);
}

function showResult(result, logs) {
  const { error, files } = result;
  const notes = [...result.notes, ...result.truncated.map((part) => `The ${part} was too large, and was cut.`)];
  const pictures = Object.keys(files).filter((name) => PICTURES.has(result.media_types[name]));
  const parts = [
    error && element("div", { className: "failure" }, element("h3", {}, error.type), element("p", {}, error.message)),
    error?.traceback && !result.stderr.includes(error.traceback.trim()) && section("Traceback", text(error.traceback)),
    // A picture from a data: URL runs no script and loads nothing, and never has our origin.
    ...pictures.map((name) => element("figure", {}, element("img", { alt: name, src: `data:${result.media_types[name]};base64,${files[name]}` }))),
    result.value !== null && section("Value", colourJson(text(format(result.value)))),
    result.value === null && result.preview && section("Value", text(result.preview)),
    logs,
    notes.length && section("Notes", text(notes.join("\n"))),
    Object.keys(files).length && section("Files", element("ul", { className: "files" }, ...Object.entries(files).map(fileRow))),
  ].filter(Boolean);
  if (!parts.length) parts.push(element("p", { className: "hint" }, "It gave no value, logs or files."));
  byId("output").replaceChildren(...parts, summary(result));
  if (logs) logs.lastChild.scrollTop = logs.lastChild.scrollHeight;
  showState(result.status);
}

const section = (title, content) => element("section", {}, element("h3", {}, title), content);

function text(content) {
  const more = content.length - MAX_SHOWN;
  return element("pre", { tabIndex: 0 }, content.slice(0, MAX_SHOWN), more > 0 && `\n… and ${more.toLocaleString()} more characters`);
}

function fileRow([name, base64]) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  // A blob has our origin, so with its true type a tool's HTML or SVG would open as a page of ours.
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  downloads.push(href);
  const link = element("a", { href, download: name.split("/").pop() }, name);
  const row = element("li", {}, link, element("small", {}, size(bytes.length)));
  if (bytes.length && bytes.length <= MAX_SHOWN && !bytes.includes(0)) {
    row.append(element("details", {}, element("summary", {}, "Show as text"), text(new TextDecoder().decode(bytes))));
  }
  return row;
}

function summary({ usage, version, call_id }) {
  const [wall, cpu, memory] = [usage.wall_time, usage.cpu_time, usage.peak_memory].map((each) => Number(each.rawJSON));
  const facts = [duration(wall), `CPU ${duration(cpu)}`, memory && size(memory), Number(version?.rawJSON) && `version ${version.rawJSON}`];
  const record = "history" in byId("result").dataset && element("a", { href: `/console/calls/${encodeURIComponent(call_id)}` }, "Open its record");
  return element("footer", {}, element("small", {}, facts.filter(Boolean).join(" · ")), record);
}

const duration = (seconds) => seconds < 1 ? `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms` : `${seconds.toFixed(2)} s`;

function size(bytes) {
  if (bytes < 1024) return `${bytes} bytes`;
  return bytes < 2 ** 20 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}
