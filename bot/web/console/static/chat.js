// The web chat's script. It renders the server's event stream, and posts the person's messages and decisions.

import { refresh } from "./live.js";

const $ = (selector) => document.querySelector(selector);
const rowsByKey = new Map();
const PLACEHOLDERS = {
  idle: "Write a message",
  working: "Write to steer me while I work",
  waiting: "Decide above, or write back",
};

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function showProblem(problem) {
  $("#problem").textContent = problem;
  $("#problem").hidden = !problem;
}

// Posts JSON, and retries while the server is unreachable. Returns whether the server accepted it.
// Every attempt carries the same id, so the server handles it only once.
async function post(path, fields) {
  const body = JSON.stringify({ id: crypto.getRandomValues(new Uint32Array(3)).join("-"), ...fields });
  for (let attempt = 0; attempt < 30; attempt++) {
    const request = { method: "POST", headers: { "Content-Type": "application/json" }, body };
    const response = await fetch(path, request).catch(() => null);
    if (response && response.status < 500) {
      showProblem(response.ok ? "" : (await response.json().catch(() => ({ message: response.statusText }))).message);
      return response.ok;
    }
    showProblem("The server can't be reached. Trying again…");
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
  showProblem("The server can't be reached, so that may not have been sent.");
  return false;
}

// Messages are sent one at a time, so that a retry cannot change their order.
let sending = Promise.resolve();
const say = (text) => (sending = sending.then(() => post("chat/messages", { text })));

function renderChoices(item) {
  const row = element("div", "choices");
  const add = (choice, label, className, text = "") => {
    const button = row.appendChild(element("button", className, label));
    button.onclick = async () => {
      button.disabled = true;
      await post("chat/decisions", { prompt_id: item.prompt_id, choice, text });
      button.disabled = false;
      $("#text").focus();
    };
  };
  if (item.options) {
    for (const option of item.options) add("answer", option, "", option);
    return row;
  }
  add("approve", "Approve", "primary");
  if (item.grantable) add("session", "Approve for this session", "");
  add("deny", "Deny", "danger");
  return row;
}

function renderItem(item) {
  const body = element("div", "body", item.text);
  // This is safe: the server escapes all HTML in the Markdown, and the content security policy blocks inline scripts.
  if (item.html) body.innerHTML = item.html;
  for (const link of body.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noreferrer" });
  if (item.file) body.replaceChildren(Object.assign(element("a", "", item.file), { href: `chat/files/${item.key}` }));
  const row = element("li", item.kind);
  row.ariaBusy = item.draft;
  row.append(body);
  if (item.prompt_id) row.append(renderChoices(item));
  if (item.footer) row.append(element("p", "note", item.footer));
  return row;
}

// The sidebar's list of sessions is fetched again whenever this changes.
let lastSummary = "";

function update({ model, session, state, order, changed }) {
  const main = $("main");
  const list = $("#items");
  const isAtBottom = main.scrollHeight - main.scrollTop - main.clientHeight < 80;
  for (const item of changed) {
    rowsByKey.get(item.key)?.remove();
    rowsByKey.set(item.key, renderItem(item));
  }
  for (const [key, row] of rowsByKey) {
    if (!order.includes(key)) {
      row.remove();
      rowsByKey.delete(key);
    }
  }
  order.forEach((key, index) => {
    const row = rowsByKey.get(key);
    if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
  });

  $("#model").textContent = model;
  $("#welcome").hidden = order.length > 0;
  $("#working").hidden = state !== "working";
  $("#stop").hidden = state === "idle";
  $("#text").placeholder = PLACEHOLDERS[state];
  const summary = `${session} ${state} ${order.length}`;
  if (summary !== lastSummary) refresh();
  lastSummary = summary;
  if (isAtBottom) main.scrollTop = main.scrollHeight;
}

function listen() {
  const events = new EventSource("chat/events");
  events.onopen = () => showProblem("");
  events.onmessage = ({ data }) => update(JSON.parse(data));
  events.onerror = async () => {
    showProblem("The server can't be reached. Reconnecting…");
    if (events.readyState !== EventSource.CLOSED) return;
    const page = await fetch("./").catch(() => null);
    if (page?.status === 401) location.reload();
    else setTimeout(listen, 2000);
  };
}

$("#composer").onsubmit = async (event) => {
  event.preventDefault();
  const box = $("#text");
  const text = box.value.trim();
  if (!text) return;
  box.value = "";
  $("main").scrollTop = $("main").scrollHeight;
  if (!(await say(text))) box.value = [text, box.value].join("\n").trim();
};
$("#text").onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    $("#composer").requestSubmit();
  }
};
addEventListener("click", ({ target }) => {
  const button = target.closest("[data-say]:not([aria-current])");
  if (button) say(button.dataset.say);
});
listen();
