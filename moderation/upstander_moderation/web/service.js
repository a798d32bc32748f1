// Calls to the service, and signing in when it asks.

import { byId, element, pause, sentence } from "./dom.js";
import { withdraw } from "./notices.js";

const PATIENCE = 30;
const SETUP = "review/setup";
// What a proxy says when the service did not answer it.
const UNANSWERED = [502, 504];

let asking = null;

const unanswered = () =>
  Object.assign(new Error("The service does not answer. Is upstander serve still running?"), { unanswered: true });

async function request(method, path, body, { token = sessionStorage.token, ...options } = {}) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const encoded = body instanceof Blob ? body : JSON.stringify(body);
  const response = await fetch(path, { method, headers, body: encoded, ...options }).catch((error) => {
    throw error.name === "AbortError" ? error : unanswered();
  });
  if (UNANSWERED.includes(response.status)) throw unanswered();
  withdraw("unanswered");
  return response;
}

async function refusal(response) {
  const { error, item } = await response.json().catch(() => ({}));
  const words = error?.message ?? `The service answered ${response.status}.`;
  return Object.assign(new Error(words), { status: response.status, item });
}

async function credential(form) {
  const { name, password, token } = Object.fromEntries(new FormData(form));
  if (token) return token.trim();
  const response = await request("POST", "v1/session", { name, password });
  if (!response.ok) throw await refusal(response);
  return (await response.json()).token;
}

/** A token is kept only once it has opened the page. Another person gets a fresh page. */
function signIn() {
  const dialog = byId("sign-in");
  asking ??= new Promise((resolve) => {
    dialog.onsubmit = async (event) => {
      event.preventDefault();
      try {
        const token = await credential(event.target);
        const response = await request("GET", SETUP, undefined, { token });
        if (response.status === 401) throw new Error("That token was not accepted.");
        if (response.status === 403) throw new Error("That is a platform's key. Sign in as a moderator.");
        if (!response.ok) throw await refusal(response);
        const { moderator } = await response.json();
        if ((sessionStorage.moderator ?? moderator) !== moderator) return startAfresh(token);
        sessionStorage.token = token;
      } catch (error) {
        byId("refused").textContent = sentence(error.message);
        return;
      }
      event.target.reset();
      byId("refused").textContent = "";
      asking = null;
      dialog.close();
      resolve();
    };
    dialog.onclose = () => asking && dialog.showModal();
    dialog.showModal();
  });
  return asking;
}

function startAfresh(token) {
  sessionStorage.clear();
  if (token) sessionStorage.token = token;
  location.reload();
}

/** This browser forgets the session, even if the service cannot be told. */
export async function signOut() {
  await request("DELETE", "v1/session").catch(() => {});
  startAfresh();
}

/** The response, after any wait that a busy service asks for. A refusal throws its own words. */
export async function send(method, path, body, options) {
  for (let tries = 1; ; tries++) {
    const { token } = sessionStorage;
    const response = await request(method, path, body, options);
    if (response.ok) return response;
    const isKey = response.status === 403 && path === SETUP && token;
    if (response.status === 401 || isKey) token === sessionStorage.token && (await signIn());
    else if (response.status === 429 && tries < PATIENCE) await pause(1);
    else throw await refusal(response);
  }
}

export const call = async (...details) => (await send(...details)).json();

// A plain link could not carry the token.
export async function download(path, name) {
  const href = URL.createObjectURL(await (await send("GET", path)).blob());
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
