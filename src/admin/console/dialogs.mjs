import { button, failure, fill, make } from "./dom.mjs";

/** @typedef {import("./dom.mjs").Child} Child */

/** @type {(title: string, ...children: Child[]) => HTMLDialogElement} */
function open(title, ...children) {
  const dialog = make(
    "dialog",
    { ariaLabel: title, onclose: () => dialog.remove() },
    make("div", "stack", ...children),
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

const closeDialogs = () => document.querySelectorAll("dialog").forEach((dialog) => dialog.close());

/** @type {(title: string, load: () => Promise<Child[]>) => Promise<void>} */
export async function showDetail(title, load) {
  const body = make("div", "stack", make("p", "empty", "Loading…"));
  open(title, make("div", "spread", make("h2", {}, title), button("Close", closeDialogs)), body);
  fill(body, ...(await load().catch((error) => [failure(error)])));
}

/**
 * Asks before a change. A failure is shown in the dialog, which stays open for another try.
 * @param {object} question
 * @param {string} question.title
 * @param {string} question.verb
 * @param {Child[]} question.body
 * @param {(progress: (text: string) => void, cancelled: () => boolean) => Promise<string>} question.act
 * @param {(outcome: string) => void} question.done
 */
export function ask({ title, verb, body, act, done }) {
  const status = make("div", { role: "status" });
  const submit = make("button", "primary", verb);
  const cancel = button("Cancel", () => dialog.close());
  const form = make("form", "stack", ...body, status, make("div", "row", cancel, submit));
  const dialog = open(title, make("h2", {}, title), form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    fill(status, "Working…");
    try {
      const outcome = await act(
        (text) => fill(status, text),
        () => !dialog.open,
      );
      if (dialog.open) closeDialogs();
      done(outcome);
    } catch (error) {
      if (dialog.open) fill(status, failure(error));
      else open(title, make("h2", {}, title), failure(error), button("Close", closeDialogs));
    }
    submit.disabled = false;
  };
}
