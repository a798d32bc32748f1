import { byId } from "./dom.js";

const PATIENCE = 30;

let asking = null;

function askForToken() {
  const dialog = byId("sign-in");
  asking ??= new Promise((resolve) => {
    byId("wrong-token").textContent = sessionStorage.token ? "That token was not accepted." : "";
    dialog.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.token = byId("token").value.trim();
      event.target.reset();
      dialog.close();
    };
    dialog.onclose = () => {
      asking = null;
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

/** The response, after any wait that a busy service asks for. A refusal throws its own words. */
export async function send(method, path, body) {
  for (let tries = 1; ; tries++) {
    const headers = sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {};
    const response = await fetch(path, { method, headers, body }).catch(() => {
      throw new Error("The service does not answer. Is upstander serve still running?");
    });
    if (response.ok) return response;
    if (response.status === 401) {
      await askForToken();
    } else if (response.status === 429 && tries < PATIENCE) {
      await new Promise((resolve) => setTimeout(resolve, 1000));
    } else {
      const refusal = await response.json().catch(() => null);
      const words = refusal?.error?.message ?? `The service answered ${response.status}.`;
      throw Object.assign(new Error(words), { status: response.status });
    }
  }
}

export async function call(method, path, body) {
  const encoded = body instanceof Blob ? body : JSON.stringify(body);
  return (await send(method, path, encoded)).json();
}

/** A correction that someone else has deleted is just as gone. */
export async function forget(id) {
  await call("DELETE", `v1/feedback/${id}`).catch((error) => {
    if (error.status !== 404) throw error;
  });
}
