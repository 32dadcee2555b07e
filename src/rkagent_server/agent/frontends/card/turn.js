// One request on the page. Text from the model or a tool only ever reaches it through textContent.

export function element(tag, className, content = "") {
  return Object.assign(document.createElement(tag), { className, textContent: content });
}

// A device tool's call in plain words, or nothing for any other, which is shown exactly.
export function plainWords(call, text) {
  return call.values && text.calls[call.tool]?.(call.values, (app) => text.screens[app] ?? app);
}

// A line in the page's language. The agent's own English, which says more, lies folded under it.
export function explained(className, line, original, text) {
  if (!line || !original || line === original) return element("p", className, line || original);
  const node = element("details", className);
  node.append(element("summary", "", line), element("pre", "", original));
  node.title = text.details;
  return node;
}

export class Turn {
  constructor(question, text) {
    this.id = question.id;
    this.text = text;
    this.node = element("article", "turn");
    this.pending = element("p", "pending", text.waiting.model);
    this.node.append(element("p", "question", question.text), this.pending);
    this.answer = this.chip = this.call = null;
    this.ended = false;
  }

  show(event) {
    this.pending.hidden = event.type !== "waiting";
    if (event.type !== "words") this.answer = null;
    this[event.type]?.(event);
  }

  add(node) {
    this.pending.before(node);
    return node;
  }

  waiting(event) {
    this.pending.textContent = this.text.waiting[event.on];
  }

  answered() {
    this.pending.hidden = false;
  }

  words(event) {
    this.answer ??= this.add(element("p", "answer"));
    this.answer.textContent += event.text;
  }

  reply(event) {
    this.add(element("p", "answer", event.text));
  }

  notice(event, className = "notice") {
    const { reasons, detailed, fallback } = this.text;
    const line = reasons[event.reason] ?? fallback;
    const saysMore = !line || line === fallback || detailed.includes(event.reason);
    this.add(explained(className, line, saysMore && event.message, this.text));
  }

  running(event) {
    this.call = event;
    this.chip = this.add(chip({ ...event, status: "running" }, this.text));
  }

  action(event) {
    this.chip?.remove();
    this.chip = this.call = null;
    this.add(chip(event, this.text));
  }

  outcome(event) {
    this.ended = true;
    if (event.message) this.notice(event, `notice ${event.ending}`);
    if (event.seconds === undefined) return;
    const { remote, tokens, seconds } = this.text;
    const parts = [
      event.remote !== null && `${remote} ${event.remote}`,
      event.tokens && `${event.tokens} ${tokens}`,
      `${event.seconds.toFixed(1)} ${seconds}`,
    ];
    this.add(element("p", "cost", parts.filter(Boolean).join(" · ")));
  }

  // The agent is gone, so nobody knows what became of a call that was running.
  cutOff() {
    if (this.call) this.action({ ...this.call, status: "unknown" });
    this.pending.hidden = this.ended = true;
  }
}

// Tables are padded for 80 columns. Narrow each gap that every row shares to one space.
function squeeze(table) {
  const rows = table.split("\n");
  const blank = (column) => rows.every((row) => (row[column] ?? " ") === " ");
  return rows.map((row) => row.replace(/ /g, (space, column) => (blank(column) && blank(column - 1) ? "" : space))).join("\n");
}

function chip(action, text) {
  const { label, status, code, output } = action;
  const cause = status === "failed" || status === "refused" ? (text.causes[code] ?? text.exit(code)) : "";
  const state = element("span", "", cause || text.status[status]);
  const words = status === "refused" ? text.mistake : plainWords(action, text);
  const result = output?.includes("\n") ? element("pre", "table", squeeze(output)) : element("pre", "", output ?? "");
  // What the agent itself wrote is English, and is folded away. What a program printed is shown.
  const isFolded = words || status === "declined" || status === "unknown" || text.ownCauses.includes(code);
  const node = element(isFolded ? "details" : "div", `chip ${status}`);
  const heading = element(isFolded ? "summary" : "p", "");
  heading.append(words ? element("b", "", words) : element("code", "", label), state);
  node.append(heading, ...(words ? [element("code", "", label)] : []), ...(output ? [result] : []));
  return node;
}
