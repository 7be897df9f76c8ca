// The theme switch, live refresh, and the forms that call the JSON API.
const root = document.documentElement;
const REFRESH_MS = 2000;
const REFRESH_TIMEOUT_MS = 30000;
const NO_ANSWER = "The server does not answer. Check that `vero serve` is still running.";
if (localStorage.theme) root.dataset.theme = localStorage.theme;

const byId = (id) => document.getElementById(id);
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

// What tells that an old node and a new one are the same thing.
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  if (node.id) return `${node.nodeName}#${node.id}`;
  if (node.matches("tr")) return `TR ${node.cells[0]?.querySelector("a, code")?.textContent}`;
  if (node.matches("h2")) return `H2 ${node.textContent}`;
  const heads = node.querySelector(":scope > table > thead")?.textContent;
  return `${node.nodeName} ${node.matches("div, p") && node.classList[0]} ${heads}`;
}

// Changes only what differs, and moves no node, so that typed text, focus, selection and scroll stay.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  if (old.matches("form[aria-busy]")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const surplus = new Map();
  const count = (node, step) => surplus.set(keyOf(node), (surplus.get(keyOf(node)) ?? 0) + step);
  const [olds, wanted] = [[...old.childNodes], [...fresh.childNodes]];
  olds.forEach((node) => count(node, 1));
  wanted.forEach((node) => count(node, -1));
  let at = 0;
  for (const node of wanted) {
    const same = () => olds[at] && keyOf(olds[at]) === keyOf(node);
    while (olds[at] && !same() && surplus.get(keyOf(olds[at])) > 0) {
      count(olds[at], -1);
      olds[at++].remove();
    }
    if (same()) update(olds[at++], node);
    else count(old.insertBefore(node, olds[at] ?? null), 1);
  }
  olds.slice(at).forEach((node) => node.remove());
}

let shownAt = new Date();
let latestRequest = 0;

function showConnection(problem) {
  const text = problem && `${problem} This page is as it was at ${shownAt.toLocaleTimeString()}.`;
  root.classList.toggle("offline", Boolean(problem));
  if (byId("connection").textContent !== text) byId("connection").textContent = text;
}

async function refresh() {
  const request = ++latestRequest;
  let response, main;
  try {
    response = await fetch(location.href, { signal: AbortSignal.timeout(REFRESH_TIMEOUT_MS) });
    main = parse(await response.text()).querySelector("main");
  } catch {
    return showConnection(NO_ANSWER);
  }
  if (request !== latestRequest) return;
  if (!response.ok || !main) {
    return showConnection(main?.querySelector(".empty p")?.textContent ?? `The server failed (${response.status}).`);
  }
  update(document.querySelector("main"), main);
  shownAt = new Date();
  showConnection("");
}

async function keepRefreshing() {
  if (!document.hidden && document.querySelector("main[data-live]")) await refresh();
  setTimeout(keepRefreshing, REFRESH_MS);
}
setTimeout(keepRefreshing, REFRESH_MS);

function showMessage(text, serious = true) {
  byId("message").classList.toggle("serious", serious);
  byId("message").querySelector("span").textContent = text;
  byId("message").hidden = !text;
}

// Returns whether every error found its field.
function showFieldErrors(form, errors) {
  const fields = [...form.querySelectorAll(".field [name]")];
  for (const field of fields) {
    byId(`${field.id}-error`).textContent = errors[field.name] ?? "";
    field.ariaInvalid = field.name in errors ? "true" : null;
    if (field.name in errors) field.closest("details")?.setAttribute("open", "");
  }
  const wrong = fields.filter((field) => field.name in errors);
  wrong[0]?.focus();
  return wrong.length > 0 && wrong.length === Object.keys(errors).length;
}

function bodyOf(form, button) {
  const body = Object.fromEntries(new FormData(form, button));
  for (const input of form.querySelectorAll("input[type=checkbox]")) body[input.name] = input.checked;
  if ("rating" in body) body.rating = Number(body.rating) || null;
  return JSON.stringify(body);
}

// The reply as JSON, or an error in the API's own shape.
async function post(form, button) {
  const label = button.textContent;
  form.ariaBusy = "true";
  button.textContent = button.dataset.busy ?? label;
  try {
    const address = button.getAttribute("formaction") ?? form.getAttribute("action");
    const response = await fetch(address, { method: "POST", body: bodyOf(form, button) });
    const message = `The server failed (${response.status}). Its terminal says why.`;
    return await response.json().catch(() => ({ error: { message } }));
  } catch {
    const kept = form.querySelector("textarea") ? " What you typed is still here." : "";
    return { error: { message: `${NO_ANSWER} It has not confirmed “${label}”.${kept}` } };
  } finally {
    form.ariaBusy = null;
    button.textContent = label;
  }
}

document.addEventListener("submit", async (event) => {
  const [form, button] = [event.target, event.submitter];
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy) return;
  showMessage("");
  const sent = bodyOf(form);
  const reply = await post(form, button);
  const placed = showFieldErrors(form, reply.error?.fields ?? {});
  if (reply.error) {
    if (!placed) showMessage(reply.error.message);
  } else if (reply.location) {
    form.ariaBusy = "true"; // Until the next page loads, a second press would start the work twice.
    sessionStorage.notices = reply.notices.join("\n");
    location.assign(reply.location);
  } else if (reply.html) {
    if (sent !== bodyOf(form)) return showMessage("The form changed meanwhile. Estimate again.", false);
    byId("estimate").replaceChildren(...parse(reply.html).body.childNodes);
    byId("estimate").focus();
  } else {
    if (sent === bodyOf(form)) form.reset();
    form.closest("details")?.removeAttribute("open");
    await refresh();
    if (reply.message) showMessage(reply.message, false);
    if (!button.checkVisibility()) form.dataset.then?.split(" ").map(byId).find(Boolean)?.focus();
  }
});

// Signing in leads back to the same address.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.id !== "sign-in") return;
  for (const [name, value] of new URLSearchParams(location.search)) if (name !== "token") formData.append(name, value);
});

// An estimate or an error holds only for the values that it was made from.
document.addEventListener("input", ({ target }) => {
  if (!target.closest("#start")) return;
  byId("estimate").replaceChildren();
  byId(`${target.id}-error`).textContent = "";
  target.ariaInvalid = null;
});

window.addEventListener("pageshow", () => {
  byId("start")?.removeAttribute("aria-busy");
  byId("estimate")?.replaceChildren();
  showMessage(sessionStorage.notices ?? "", false);
  sessionStorage.removeItem("notices");
});

document.addEventListener("click", (event) => {
  if (event.target.id === "dismiss") showMessage("");
  if (event.target.id !== "theme") return;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  localStorage.theme = root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
});
