const tokenName = "semel-token";

/** Tells of a "change" when the token is set or dropped. */
export const access = new EventTarget();

export const hasToken = () => sessionStorage.getItem(tokenName) !== null;

/** @param {string} token */
export async function signIn(token) {
  if (!/^[ -~]+$/.test(token)) throw new Error("That token was refused.");
  await call("GET", "overview", undefined, token);
  sessionStorage.setItem(tokenName, token);
  access.dispatchEvent(new Event("change"));
}

export function signOut() {
  sessionStorage.removeItem(tokenName);
  access.dispatchEvent(new Event("change"));
}

/**
 * Throws an error whose message is for the operator.
 * @param {"GET" | "POST" | "PUT"} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function call(method, path, body, token = sessionStorage.getItem(tokenName)) {
  const reply = await fetch(`v1/${path}`, {
    method,
    headers: { authorization: `Bearer ${token}`, ...(body && { "content-type": "application/json" }) },
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal: method === "GET" ? AbortSignal.timeout(15_000) : null,
  }).catch(() => {
    throw new Error(`Semel does not answer.${method === "GET" ? "" : " The change may still have been made."}`);
  });
  if (reply.status === 401) {
    if (hasToken()) signOut();
    throw new Error("That token was refused.");
  }
  if (reply.ok) return reply.status === 204 ? null : reply.json();
  const problem = await reply.json().catch(() => null);
  throw new Error(problem?.detail ?? `Semel answered ${reply.status}.`);
}

/** @type {(path: string, query?: Record<string, string>) => Promise<any>} */
export function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  const text = given.map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&");
  return call("GET", text ? `${path}?${text}` : path);
}
