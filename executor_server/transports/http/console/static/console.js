// Signs in, and then brings to life whatever the page has.

import { colourJson, colourListing } from "./colours.js";
import { byId, element, showNotice } from "./dom.js";
import { codeForm, toolForm } from "./forms.js";
import { fetchPage, forgetToken, keepToken, post, shareToken, signOut, token } from "./server.js";

const REFRESH_MILLISECONDS = 3000;
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];

const FEATURES = {
  "#sign-out": (button) => button.onclick = signOut,
  "#try": withExactNumbers(toolForm),
  "#run": withExactNumbers(codeForm),
  "#filter": toolFilter,
  "#find": callFinder,
  "#rollback": rollbackDialog,
  "#live": refreshing,
  ".code": colourListing,
  ".json code": colourJson,
  "time": localTime,
};

function enliven(root) {
  for (const [selector, feature] of Object.entries(FEATURES)) root.querySelectorAll(selector).forEach(feature);
}

async function signIn(bearer) {
  const form = byId("sign-in");
  if (!form) return;
  try {
    const { status, page } = await fetchPage(bearer);
    if (status === 401) {
      forgetToken();
      throw new Error("This server does not know that token. It may have been revoked.");
    }
    if (!form.isConnected) return; // Another tab's answer came first.
    keepToken(bearer);
    document.title = page.title;
    document.body.replaceWith(page.body);
    enliven(document);
    if (location.hash) location.replace(location.hash);
  } catch (error) {
    showSignIn(form, error.message);
  }
}

function showSignIn(form, refusal) {
  form.hidden = false;
  showNotice(form.querySelector("#refusal"), refusal);
  form.elements.token.focus();
}

function withExactNumbers(feature) {
  if (JSON.rawJSON) return feature;
  const notice = "This browser is too old to keep JSON's numbers exact. Update it to run code.";
  return (form) => form.replaceWith(element("p", { className: "notice bad" }, notice));
}

function toolFilter(input) {
  input.oninput = () => {
    const tiles = [...document.querySelectorAll(".tiles > li")];
    for (const tile of tiles) tile.hidden = !tile.textContent.toLowerCase().includes(input.value.trim().toLowerCase());
    byId("no-match").hidden = tiles.some((tile) => !tile.hidden);
  };
}

function callFinder(form) {
  form.onsubmit = () => location.assign(`/console/calls/${encodeURIComponent(form.elements[0].value.trim())}`);
}

function rollbackDialog(dialog) {
  const notice = dialog.querySelector(".notice");
  for (const button of document.querySelectorAll("[data-rollback]")) {
    button.onclick = () => {
      byId("target").textContent = button.dataset.rollback;
      showNotice(notice, "");
      dialog.showModal();
    };
  }
  byId("confirm").onclick = () =>
    post(`/v1/tools/${dialog.dataset.tool}/rollback`, { version: Number(byId("target").textContent) })
      .then(() => location.reload(), (error) => showNotice(notice, error.message));
}

async function refreshing(part) {
  const notice = element("p", { className: "notice", role: "status", hidden: true });
  part.before(notice);
  while (true) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
    const isInUse = () => part.contains(document.activeElement) || !getSelection().isCollapsed;
    if (document.hidden || isInUse()) continue;
    try {
      const fresh = (await fetchPage()).page.getElementById(part.id);
      if (!fresh) return location.reload(); // The page says what is wrong.
      part.replaceChildren(...fresh.children);
      enliven(part);
      showNotice(notice, "");
    } catch (error) {
      showNotice(notice, `${error.message} What is shown may be out of date.`);
    }
  }
}

function localTime(node) {
  const time = new Date(node.dateTime);
  const seconds = (time - Date.now()) / 1000;
  const [unit, length] = UNITS.find(([, each]) => Math.abs(seconds) >= each) ?? UNITS.at(-1);
  const relative = new Intl.RelativeTimeFormat("en", { numeric: "auto", style: "short" }).format(Math.round(seconds / length), unit);
  const exact = time.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  [node.textContent, node.title] = node.closest(".facts") ? [exact, relative] : [relative, exact];
}

// A page that the Back button restores may be from before a sign-out.
addEventListener("pageshow", (event) => event.persisted && location.reload());
shareToken(signIn);
const form = byId("sign-in");
if (!form) enliven(document);
else {
  form.onsubmit = () => void signIn(byId("token").value.trim());
  if (token()) signIn(token());
  else showSignIn(form, "");
}
