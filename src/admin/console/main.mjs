import { access, hasToken, signIn, signOut } from "./api.mjs";
import { button, failure, field, fill, make } from "./dom.mjs";
import { keysPage } from "./keys.mjs";
import { messagesPage } from "./messages.mjs";
import { overviewPage } from "./overview.mjs";
import { stockPage } from "./stock.mjs";

const pages = [
  { hash: "#overview", title: "Overview", draw: overviewPage },
  { hash: "#keys", title: "Keys", draw: keysPage },
  { hash: "#messages", title: "Messages", draw: messagesPage },
  { hash: "#stock", title: "Stock", draw: stockPage },
];

function showSignIn() {
  const token = make("input", { type: "password", required: true, autocomplete: "off" });
  const status = make("div", { role: "status" });
  const form = make(
    "form",
    "card stack sign-in",
    make("h1", {}, "Semel"),
    make("p", "quiet", "Enter the admin token. It is kept in this tab until you close it."),
    field("Token", token),
    status,
    make("button", "primary", "Sign in"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    signIn(token.value.trim()).catch((error) => fill(status, failure(error)));
  };
  document.title = "Semel";
  fill(document.body, make("main", {}, form));
  token.focus();
}

let visit = new AbortController();

function show() {
  visit.abort();
  visit = new AbortController();
  if (!hasToken()) return showSignIn();
  const [hash, query] = location.hash.split("?");
  const current = pages.find((page) => page.hash === hash) ?? pages[0];
  const links = pages.map((page) =>
    make("a", { href: page.hash, ariaCurrent: page === current ? "page" : null }, page.title),
  );
  const focused = document.activeElement?.getAttribute("name");
  document.title = `${current.title} · Semel`;
  fill(
    document.body,
    make("header", {}, make("strong", {}, "Semel"), make("nav", {}, ...links), button("Sign out", signOut)),
    make("main", "stack", ...current.draw(new URLSearchParams(query), visit.signal)),
  );
  if (focused) document.getElementsByName(focused)[0]?.focus();
}

addEventListener("hashchange", show);
access.addEventListener("change", show);
show();
