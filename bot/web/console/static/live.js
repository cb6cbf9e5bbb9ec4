// Keeps each `data-live` part of a page up to date, by fetching the page again.

const POLL_MS = 1500;
const lastHtmlById = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));
let pointerMovedAt = 0;
addEventListener("pointermove", () => (pointerMovedAt = Date.now()));

// Whether replacing this part would disturb the person: lose typed or selected text, or move a button that they aim at.
function isInUse(part) {
  const typed = [...part.querySelectorAll("input:not([type=hidden])")].some((field) => field.value);
  const aimed = part.querySelector("form") && part.matches(":hover") && Date.now() < pointerMovedAt + POLL_MS;
  return typed || aimed || (!getSelection().isCollapsed && getSelection().containsNode(part, true));
}

export async function refresh() {
  const response = await fetch(location.href).catch(() => null);
  if (response?.status === 401) location.reload();
  if (!response?.ok) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const part = document.getElementById(fresh.id);
    if (!part || lastHtmlById.get(fresh.id) === fresh.innerHTML || isInUse(part)) continue;
    lastHtmlById.set(fresh.id, fresh.innerHTML);
    const focused = part.contains(document.activeElement) && document.activeElement.id;
    for (const open of part.querySelectorAll("details[open]")) page.getElementById(open.id)?.setAttribute("open", "");
    part.replaceChildren(...fresh.childNodes);
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  }
}

async function poll() {
  while (lastHtmlById.size) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    if (!document.hidden) await refresh();
  }
}

// The chat page does not poll. It has an event stream, and calls refresh() itself.
if (!document.querySelector(".chat")) poll();
