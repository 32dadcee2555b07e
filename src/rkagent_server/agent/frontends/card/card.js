// Text from the model or a tool only ever reaches the page through textContent.
import { STRINGS } from "./strings.js";

const POLL_MS = 2000;
const ARMING_MS = 400; // a tap that was meant for the page must not land on Allow
const $ = (id) => document.getElementById(id);

function takeToken() {
  if (location.hash.length > 1) {
    sessionStorage.setItem("token", location.hash.slice(1));
    history.replaceState(null, "", location.pathname);
  }
}

let language = sessionStorage.getItem("language") ?? (navigator.language.startsWith("zh") ? "zh" : "en");
let text = STRINGS[language];
let health = { status: "loading", model: "" };
let device = null;
let running = false;
let answerConfirmation = () => {};

async function api(path, body) {
  const response = await fetch(`/api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${sessionStorage.getItem("token")}`, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
  });
  if (!response.ok) throw new Error(await response.text(), { cause: "refused" });
  return response;
}

const explain = (error) => (error.cause === "refused" ? error.message : text.reasons.lost);

function element(tag, className, content = "") {
  return Object.assign(document.createElement(tag), { className, textContent: content });
}

function setText(node, content) {
  if (node.textContent !== content) node.textContent = content; // or a screen reader repeats it
}

function drawHealth() {
  const status = health.status === "ready" && health.busy ? "busy" : health.status;
  $("health").dataset.status = status;
  setText($("status"), text.health[status]);
  setText($("model"), (health.model ?? "").split("/").pop());
  const problem = { absent: text.reasons.absent, failed: health.error, lost: health.error }[status];
  $("problem").hidden = !problem;
  setText($("problem"), problem ?? "");
}

function drawDevice() {
  $("device").hidden = !device;
  if (!device) return;
  for (const name of ["brightness", "volume"]) {
    $(name).value = device[name];
    setText($(name).nextElementSibling, String(device[name]));
  }
  for (const name of ["wifi", "bluetooth"]) {
    setText($(name), `${text[name]} ${device[name] ? text.on : text.off}`);
    $(name).classList.toggle("on", device[name]);
  }
  setText($("battery"), `${text.battery} ${device.battery}%`);
  setText($("app"), text.screens[device.screen] ?? device.screen);
  $("screen").style.setProperty("--glow", device.brightness / 255);
  $("screen").dataset.screen = device.screen;
}

function drawLanguage() {
  text = STRINGS[language];
  document.documentElement.lang = language === "zh" ? "zh-Hans" : "en";
  $("language").textContent = text.language;
  for (const node of document.querySelectorAll("[data-text]")) node.textContent = text[node.dataset.text];
  for (const node of document.querySelectorAll("[data-label]")) node.ariaLabel = node.title = text[node.dataset.label];
  $("question").placeholder = text.placeholder;
  $("suggestions").replaceChildren(
    ...text.suggestions.map((sentence) => Object.assign(element("button", "", sentence), { onclick: () => ask(sentence) })),
  );
  drawHealth();
  drawDevice();
}

async function poll() {
  try {
    const state = await (await api("state")).json();
    health = state.health;
    if (!running || !device) device = state.device; // a running request sends newer states itself
  } catch (error) {
    health = { status: "lost", error: explain(error) };
  }
  drawHealth();
  drawDevice();
  setTimeout(poll, POLL_MS);
}

function confirmAction(event) {
  $("confirm-title").textContent = event.tool === "shell" ? text.confirmCommand : text.confirmAction;
  $("confirm-reason").hidden = !event.after_output;
  $("confirm-call").textContent = event.label;
  $("allow").disabled = true;
  const arming = setTimeout(() => ($("allow").disabled = false), ARMING_MS);
  answerConfirmation = (allow) => {
    answerConfirmation = () => {};
    clearTimeout(arming);
    $("confirm").close();
    if (allow !== undefined) api("confirm", { id: event.id, allow }).catch(() => {}); // the stream reports what follows
  };
  $("confirm").showModal();
}

class Turn {
  constructor(question) {
    this.node = element("article", "turn");
    this.pending = element("p", "pending", text.waiting.model);
    this.node.append(element("p", "question", question), this.pending);
    this.answer = this.chip = null;
    this.ended = false;
    $("log").append(this.node);
    $("log").scrollTop = $("log").scrollHeight;
  }

  show(event) {
    const log = $("log");
    const following = log.scrollHeight - log.scrollTop - log.clientHeight < 48;
    this.pending.hidden = event.type !== "waiting";
    if (event.type !== "words") this.answer = null;
    this[event.type](event);
    if (following) log.scrollTop = log.scrollHeight;
  }

  add(node) {
    this.pending.before(node);
    return node;
  }

  waiting(event) {
    this.pending.textContent = text.waiting[event.on];
  }

  words(event) {
    this.answer ??= this.add(element("p", "answer"));
    this.answer.textContent += event.text;
  }

  reply(event) {
    this.add(element("p", "answer", event.text));
  }

  confirm(event) {
    confirmAction(event);
  }

  running(event) {
    this.chip = this.add(chip({ ...event, status: "running" }));
  }

  action(event) {
    this.chip?.remove();
    this.chip = null;
    this.add(chip(event));
  }

  outcome(event) {
    this.ended = true;
    const message = text.reasons[event.reason] ?? event.message;
    if (message) this.add(element("p", `notice ${event.ending}`, message));
    if (event.seconds === undefined) return;
    const tokens = event.tokens ? `${event.tokens} ${text.tokens} · ` : "";
    this.add(element("p", "cost", `${tokens}${event.seconds.toFixed(1)} ${text.seconds}`));
  }
}

// Tables are padded for 80 columns. Narrow each gap that every row shares to one space.
function squeeze(table) {
  const rows = table.split("\n");
  const blank = (column) => rows.every((row) => (row[column] ?? " ") === " ");
  return rows.map((row) => row.replace(/ /g, (space, column) => (blank(column) && blank(column - 1) ? "" : space))).join("\n");
}

function chip({ label, status, output }) {
  const node = element("div", `chip ${status}`);
  const heading = element("p", "");
  heading.append(element("code", "", label), element("span", "", text.status[status]));
  node.append(heading);
  if (output?.includes("\n")) node.append(element("pre", "table", squeeze(output)));
  else if (output) node.append(element("pre", "", output));
  return node;
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (pending + part.value).split("\n");
    pending = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
  }
}

function setRunning(value) {
  running = value;
  $("send").hidden = $("clear").disabled = value;
  $("stop").hidden = !value;
}

async function ask(question) {
  setRunning(true);
  await started;
  $("welcome").hidden = true;
  const turn = new Turn(question);
  try {
    for await (const event of events(await api("ask", { question }))) {
      turn.show(event);
      device = event.device ?? device;
      drawDevice();
    }
    if (!turn.ended) throw new Error();
  } catch (error) {
    if (turn.chip) turn.show({ type: "action", label: turn.chip.querySelector("code").textContent, status: "unknown" });
    turn.show({ type: "outcome", ending: "unavailable", message: explain(error) });
    if (error.cause === "refused") $("question").value ||= question;
  }
  answerConfirmation(undefined);
  setRunning(false);
}

async function exportRuns() {
  const url = URL.createObjectURL(await (await api("trace")).blob());
  Object.assign(document.createElement("a"), { href: url, download: "rkagent-trace.jsonl" }).click();
  setTimeout(() => URL.revokeObjectURL(url), 10_000);
}

async function clearConversation() {
  await api("clear", {});
  $("log").replaceChildren($("welcome"));
  $("welcome").hidden = false;
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  const question = $("question").value.trim();
  if (!question || running) return;
  $("question").value = "";
  ask(question);
};
$("language").onclick = () => {
  language = language === "zh" ? "en" : "zh";
  sessionStorage.setItem("language", language);
  drawLanguage();
};
$("stop").onclick = () => api("stop", {});
$("export").onclick = exportRuns;
$("clear").onclick = clearConversation;
$("allow").onclick = () => answerConfirmation(true);
$("decline").onclick = $("confirm").oncancel = () => answerConfirmation(false);
window.onhashchange = takeToken;

takeToken();
drawLanguage();
// The page starts empty, so the model must too. A failure here shows up in the poll.
const started = clearConversation().catch(() => {});
poll();
