// Requests to the server. The token is kept in the tab's own storage, and sent only as a header.

const KEY = "toolcell.token";
const UNREACHABLE = "The server could not be reached.";
const tabs = new BroadcastChannel(KEY);

export const token = () => sessionStorage.getItem(KEY);
export const keepToken = (value) => sessionStorage.setItem(KEY, value);
export const forgetToken = () => sessionStorage.removeItem(KEY);

export function signOut() {
  tabs.postMessage({ signOut: true });
  sessionStorage.clear();
  location.reload();
}

/** A new tab has no token, so it asks the console's other tabs for theirs. */
export function shareToken(onToken) {
  tabs.onmessage = ({ data }) => {
    if (data.signOut && token()) {
      sessionStorage.clear();
      location.reload();
    } else if (data.ask && token()) tabs.postMessage({ token: token() });
    else if (data.token && !token()) onToken(data.token);
  };
  if (!token()) tabs.postMessage({ ask: true });
}

/** This page anew. Unlike DOMParser, XMLHttpRequest may parse under a policy that forbids markup from strings. */
export function fetchPage(bearer = token()) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("GET", location.href);
    request.responseType = "document";
    if (bearer) request.setRequestHeader("authorization", `Bearer ${bearer}`);
    request.onerror = () => reject(new Error(UNREACHABLE));
    request.onload = () => {
      // A proxy may have answered with a page of its own.
      if (request.response?.getElementById("main")) resolve({ status: request.status, page: request.response });
      else reject(new Error(`${UNREACHABLE} The answer had the status ${request.status}.`));
    };
    request.send();
  });
}

export async function post(path, body, { accept = "application/json", signal } = {}) {
  const headers = { "content-type": "application/json", accept };
  if (token()) headers.authorization = `Bearer ${token()}`;
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body), signal })
    .catch(() => Promise.reject(new Error(UNREACHABLE)));
  if (response.ok) return response;
  if (response.status === 401) throw new Error("The server no longer takes your token. Load the page again to sign in.");
  const answer = await response.json().catch(() => null);
  throw new Error(answer?.error?.message ?? `The answer had the status ${response.status}.`);
}

export async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let start = "";
  for (let read; !(read = await reader.read()).done;) {
    const parts = read.value.split("\n");
    parts[0] = start + parts[0];
    start = parts.pop();
    yield* parts;
  }
}
