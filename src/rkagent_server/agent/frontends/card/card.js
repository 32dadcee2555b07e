// The page only draws what the server sends, so a reload or a second tab shows the same.
import { STRINGS } from "./strings.js";
import { Turn, element, explained, plainWords } from "./turn.js";

const POLL_MS = 2000;
const PATIENCE_MS = 8000;
const ARMING_MS = 500; // a tap that was meant for what stood there before must not land on a button
const TURNS_KEPT = 100;
const $ = (id) => document.getElementById(id);

// In localStorage for a second tab's sake. It belongs to this port, and is useless after a restart.
function takeToken() {
  if (location.hash.length > 1) {
    localStorage.setItem("token", location.hash.slice(1));
    history.replaceState(null, "", location.pathname);
  }
}

let language = localStorage.getItem("language") ?? (navigator.language.startsWith("zh") ? "zh" : "en");
let text = STRINGS[language];
let health = { status: "loading" };
let refusal = null; // why the last tap did nothing
let device = null;
let turns = []; // each with the events that it was drawn from
let listening = null;
let question = null; // the open confirmation

const isRunning = () => turns.at(-1)?.ended === false;

async function api(path, body, signal = AbortSignal.timeout(PATIENCE_MS)) {
  const response = await fetch(`/api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${localStorage.getItem("token")}`, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    signal,
  });
  if (!response.ok) throw new Error(await response.text(), { cause: response.status });
  return response;
}

// Whether it worked. If not, the page says why.
async function attempt(work) {
  refusal = null;
  try {
    await work();
  } catch (error) {
    refusal = error;
  }
  drawHealth();
  return !refusal;
}

function setText(node, content) {
  if (node.textContent !== content) node.textContent = content; // or a screen reader repeats it
}

function problems() {
  const error = refusal ?? health.lost;
  if (error?.cause) return [[text.refusals[error.cause] ?? text.refusals.other, text.refusals[error.cause] ? "" : error.message]];
  if (error) return [[text.problems.lost, ""]];
  const line = text.problems[health.status];
  const warnings = (health.warnings ?? []).map((warning) => [text.problems.tools, warning]);
  return line === undefined ? warnings : [[line, health.status === "absent" ? "" : health.error], ...warnings];
}

function drawHealth() {
  const status = health.status === "ready" && health.busy ? "busy" : health.status;
  $("health").dataset.status = status;
  setText($("status"), text.health[status]);
  setText($("model"), (health.model ?? "").split("/").pop());
  const found = problems();
  if ($("problem").dataset.shown === JSON.stringify(found)) return; // or an unfolded one would fold
  $("problem").dataset.shown = JSON.stringify(found);
  $("problem").hidden = !found.length;
  $("problem").replaceChildren(...found.map(([line, original]) => explained("", line, original, text)));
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
    ...text.suggestions.map((sentence) => Object.assign(element("button", "", sentence), { onclick: (tap) => tap.detail < 2 && ask(sentence) })),
  );
  drawHealth();
  drawDevice();
  drawConversation(turns.flatMap((turn) => turn.events));
}

function arm(button) {
  button.disabled = true;
  clearTimeout(button.arming);
  button.arming = setTimeout(() => (button.disabled = false), ARMING_MS);
}

// Send and Stop share a place, so each is armed as it takes over from the other.
function drawControls() {
  const running = isRunning();
  if ($("stop").hidden === running) arm(running ? $("stop") : $("send"));
  $("send").hidden = $("clear").disabled = running;
  $("stop").hidden = !running;
  $("welcome").hidden = turns.length > 0;
  const last = running && turns.at(-1).events.at(-1);
  drawQuestion(last?.type === "confirm" ? last : null);
}

function drawQuestion(event) {
  if (event?.id === question?.id) return;
  question = event;
  $("confirm").close();
  if (!event) return;
  const words = plainWords(event, text);
  $("confirm-title").textContent = words ? text.ask(words) : (text.questions[event.tool] ?? text.questions.other);
  $("confirm-reason").hidden = !event.after_output;
  $("confirm-call").hidden = Boolean(words);
  // A hand-off's system message is long and always the same, so it must not bury the rest.
  const lines = event.label.split("\n");
  const system = lines.find((line) => line.startsWith("system: "));
  $("confirm-call").textContent = words ? "" : lines.filter((line) => line !== system).join("\n\n");
  $("confirm-system").hidden = !system;
  $("confirm-system").lastChild.textContent = system;
  arm($("allow"));
  $("confirm").showModal();
  $("confirm").scrollTop = 0; // focus may have scrolled a long question past its start
}

async function answer(allow) {
  const { id } = question;
  $("confirm").close();
  await api("confirm", { id, allow }).catch(() => {}); // another tab may have been first
}

function take(event) {
  if (event.type === "question") {
    turns.push(Object.assign(new Turn(event, text), { events: [] }));
    $("log").append(turns.at(-1).node);
    if (turns.length > TURNS_KEPT) turns.shift().node.remove();
  } else {
    turns.at(-1).show(event);
  }
  turns.at(-1).events.push(event);
}

function drawConversation(events) {
  turns = [];
  $("log").replaceChildren($("welcome"));
  events.forEach(take);
  drawControls();
  $("log").scrollTop = $("log").scrollHeight;
}

function receive(event) {
  const log = $("log");
  const following = log.scrollHeight - log.scrollTop - log.clientHeight < 48;
  device = event.device;
  drawDevice();
  if (event.type === "snapshot") return drawConversation(event.events);
  take(event);
  drawControls();
  if (following || event.type === "question") log.scrollTop = log.scrollHeight;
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

// A browser allows six connections to one server, so an idle tab that is out of sight gives up its own.
async function listen() {
  if (document.hidden && !isRunning()) return listening?.abort();
  if (listening) return;
  listening = new AbortController();
  try {
    for await (const event of events(await api("events", null, listening.signal))) receive(event);
  } catch {
    // The next poll says why, and tries again.
  }
  listening = null;
  if (isRunning()) take({ type: "cutOff" });
  drawControls();
}

async function poll() {
  listen();
  try {
    health = await (await api("health")).json();
    if (!refusal?.cause) refusal = null;
  } catch (error) {
    health = { status: "lost", lost: error };
  }
  drawHealth();
  setTimeout(poll, POLL_MS);
}

function ask(sentence) {
  listen();
  return attempt(() => api("ask", { question: sentence }));
}

async function exportRuns() {
  const url = URL.createObjectURL(await (await api("trace")).blob());
  Object.assign(document.createElement("a"), { href: url, download: "rkagent-trace.jsonl" }).click();
  setTimeout(() => URL.revokeObjectURL(url), 10_000);
}

$("composer").onsubmit = async (event) => {
  event.preventDefault();
  const sentence = $("question").value.trim();
  if (!sentence || isRunning()) return;
  $("question").value = "";
  if (!(await ask(sentence))) $("question").value ||= sentence;
};
$("language").onclick = () => {
  language = language === "zh" ? "en" : "zh";
  localStorage.setItem("language", language);
  drawLanguage();
};
$("stop").onclick = () => attempt(() => api("stop", { id: turns.at(-1).id }));
$("export").onclick = () => attempt(exportRuns);
$("clear").onclick = () => attempt(() => api("clear", {}));
$("allow").onclick = () => answer(true);
$("decline").onclick = $("confirm").oncancel = () => answer(false);
window.onhashchange = takeToken;
document.onvisibilitychange = listen;

takeToken();
drawLanguage();
poll();
