// Calls to the service, and signing in when it asks.

import { byId, pause } from "./dom.js";

const PATIENCE = 30;

let asking = null;

async function request(method, path, body, options) {
  const headers = sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {};
  const encoded = body instanceof Blob ? body : JSON.stringify(body);
  return fetch(path, { method, headers, body: encoded, ...options }).catch((error) => {
    if (error.name === "AbortError") throw error;
    throw new Error("The service does not answer. Is upstander serve still running?");
  });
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

/** Whoever was here before, another person gets a fresh page. */
function signIn() {
  const dialog = byId("sign-in");
  const warn = (words) => (byId("refused").textContent = words[0].toUpperCase() + words.slice(1));
  asking ??= new Promise((resolve) => {
    dialog.onsubmit = async (event) => {
      event.preventDefault();
      try {
        sessionStorage.token = await credential(event.target);
        const response = await request("GET", "review/setup");
        if (response.status === 401) throw new Error("That token was not accepted.");
        if (!response.ok) throw await refusal(response);
        const { moderator } = await response.json();
        if ((sessionStorage.moderator ?? moderator) !== moderator) return startAfresh(sessionStorage.token);
      } catch (error) {
        return warn(error.message);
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

export async function signOut() {
  await call("DELETE", "v1/session");
  startAfresh();
}

/** The response, after any wait that a busy service asks for. A refusal throws its own words. */
export async function send(method, path, body, options) {
  for (let tries = 1; ; tries++) {
    const { token } = sessionStorage;
    const response = await request(method, path, body, options);
    if (response.ok) return response;
    if (response.status === 401) token === sessionStorage.token && (await signIn());
    else if (response.status === 429 && tries < PATIENCE) await pause(1);
    else throw await refusal(response);
  }
}

export const call = async (...details) => (await send(...details)).json();
