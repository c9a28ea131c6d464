import { patch } from "./patch.js";

const MIN_PAUSE_MS = 1000;
/** A page that is slow to make is asked for less often. */
const PAUSE_PER_RENDER = 5;
const AFTER_FAULT_MS = 3000;
/** A pointer that moved this recently is probably on its way to something. */
const AIMING_MS = 600;
const GLANCE_MS = 150;
const LOG_CHARACTERS = 512 * 1024;

const main = document.querySelector("main");
const session = document.querySelector(".account [name=token]").value;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
let pointerMovedAt = Number.NEGATIVE_INFINITY;
let ended = false;
let waiting = new AbortController();

addEventListener("pointermove", () => {
  pointerMovedAt = performance.now();
});
// A browser opens six connections to a host, so tabs in the background give theirs up.
document.addEventListener("visibilitychange", () => document.hidden && waiting.abort());

function show(state) {
  if (ended) return;
  const connection = document.getElementById("connection");
  connection.textContent = state;
  connection.dataset.state = state;
}

/** The page will never be up to date again. It names the notice that says why. */
class Ended extends Error {
  constructor(state, notice) {
    super(state);
    this.notice = notice;
  }
}

function end({ message, notice }) {
  show(message);
  ended = true;
  main.setAttribute("data-outdated", "");
  for (const toast of document.querySelectorAll(".toast")) toast.hidden = toast.id !== notice;
}

async function load(address, signal) {
  while (document.hidden) await sleep(MIN_PAUSE_MS);
  const response = await fetch(address, { signal, redirect: "manual", headers: { "handoff-refresh": session } });
  if (response.type === "opaqueredirect") throw new Ended("Signed out", "signed-out");
  if (response.status === 404) throw new Ended("Deleted", "deleted");
  if (!response.ok) throw new Error(`the console answered ${response.status}`);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

/** Nothing moves under a button that is about to be pressed, or in text that is being copied. */
async function untilLeftAlone() {
  const aiming = () => performance.now() - pointerMovedAt < AIMING_MS;
  const hovering = () => matchMedia("(hover: hover)").matches && main.querySelector("button:hover");
  const selecting = () => !getSelection().isCollapsed;
  while (aiming() || hovering() || selecting()) {
    if (!aiming()) show("Paused");
    await sleep(GLANCE_MS);
  }
}

async function refresh() {
  waiting = new AbortController();
  await load(main.dataset.feed, waiting.signal).catch((error) => {
    if (!waiting.signal.aborted) throw error;
  });
  const started = performance.now();
  const fresh = await load(location.href);
  const renderMs = performance.now() - started;
  await untilLeftAlone();
  if (ended) return;
  let outdated = false;
  patch(main, fresh.querySelector("main"), (element) => {
    element.setAttribute("data-outdated", "");
    outdated = true;
  });
  document.getElementById("outdated").hidden = !outdated;
  document.title = fresh.title;
  show("Live");
  await sleep(Math.min(Math.max(MIN_PAUSE_MS, renderMs * PAUSE_PER_RENDER), 10 * MIN_PAUSE_MS));
}

function append(stream, more) {
  const following = stream.scrollHeight - stream.scrollTop - stream.clientHeight < 4;
  stream.append(...more.childNodes);
  if (following && stream.textContent.length > LOG_CHARACTERS) {
    while (stream.textContent.length > LOG_CHARACTERS) stream.firstChild.remove();
    const marked = stream.firstElementChild?.matches(".gap");
    if (!marked) stream.prepend(document.getElementById("earlier").content.cloneNode(true));
  }
  if (following) stream.scrollTop = stream.scrollHeight;
}

async function followLog() {
  const log = document.getElementById("log");
  if (log?.dataset.more) {
    const fresh = await load(log.dataset.more);
    for (const stream of log.querySelectorAll("pre")) append(stream, fresh.getElementById(stream.id));
    for (const note of log.querySelectorAll(".withheld")) note.hidden = fresh.getElementById(note.id).hidden;
    log.dataset.more = fresh.getElementById("log").dataset.more ?? "";
  }
  await sleep(MIN_PAUSE_MS);
}

async function repeat(step, onFault) {
  while (!ended) {
    try {
      await step();
    } catch (error) {
      if (error instanceof Ended) return end(error);
      onFault?.();
      await sleep(AFTER_FAULT_MS);
    }
  }
}

for (const stream of main.querySelectorAll("#log pre")) stream.scrollTop = stream.scrollHeight;
show("Live");
repeat(followLog);
repeat(refresh, () => {
  show("Offline");
  // The feed may have nothing new once it is back, and the page should not wait on it to say so.
  main.dataset.feed = location.href;
});
