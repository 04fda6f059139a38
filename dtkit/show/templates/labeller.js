// The labeller, in a notebook and, without its keys for labels, in a report.
// Names come from users' data, so they only ever enter the page as text.

const OUTCOMES = ["success", "failure"];
const HELP = {
  looking: "Space plays. ← → move the cursor, by 10 steps with Shift. ↑ ↓ change the episode.",
  labelling: "S: success. M: success at the cursor. F: failure. B: begin or end a bad stretch. X: remove the stretch at the cursor, or else the outcome.",
};

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function curves(episode, row) {
  const lines = row.heights.map((heights, index) => {
    const points = heights.map((height, at) => `${episode.steps[at]},${100 - height}`).join(" ");
    return shape("polyline", { points, class: index ? "dt-command" : "dt-reading" });
  });
  return shape("svg", { viewBox: `0 -8 ${episode.length} 116`, preserveAspectRatio: "none" }, ...lines.reverse());
}

function inWords([label, start, stop]) {
  return { success: `success at step ${start}`, failure: "failure" }[label] ?? `${label} from ${start} to ${stop}`;
}

/** `send` reaches the kernel. Without it nothing can be labelled. */
class Labeller {
  constructor(root, settings, send) {
    Object.assign(this, { root, settings, send, episodes: new Map(), asked: new Set(), marks: {}, step: 0, unsaved: 0 });
    this.choice = element("select", { ariaLabel: "Episode", onchange: () => this.open(this.choice.selectedIndex) });
    this.choice.append(...settings.episodes.map(() => new Option()));
    for (const name of ["reasons", "labels", "saving", "clock", "note", "names", "values", "curves", "bands", "cursor"]) {
      this[name] = element("div", { className: `dt-${name}` });
    }
    this.saving.role = "status";
    this.video = element("video", { muted: true, playsInline: true, onloadeddata: () => this.seek(this.step) });
    this.button = element("button", { type: "button", onclick: () => this.togglePlay() }, "Play");
    const plot = element("div", { className: "dt-plot" }, this.bands, this.curves, this.cursor);
    plot.onpointerdown = plot.onpointermove = (event) => {
      const box = plot.getBoundingClientRect();
      if (event.buttons && this.episode) this.seek(((event.clientX - box.left) / box.width) * this.episode.length);
    };
    const help = `Click here first. ${HELP.looking} ${send ? HELP.labelling : "Labels are made in the live notebook."}`;
    root.classList.add("dt-labeller", "tex2jax_ignore");
    root.dataset.lmSuppressShortcuts = "true"; // or JupyterLab would take B and X for its own
    root.tabIndex = 0;
    root.onkeydown = (event) => this.press(event);
    root.replaceChildren(
      element("div", { className: "dt-head" }, this.choice, this.button, this.clock, this.saving),
      this.reasons,
      this.labels,
      element("div", { className: "dt-body" }, this.video, element("div", { className: "dt-joints" }, this.names, plot, this.values)),
      this.note,
      element("div", { className: "dt-help" }, help),
    );
  }

  get place() {
    return this.settings.episodes[this.choice.selectedIndex][0];
  }

  get episode() {
    return this.episodes.get(this.place);
  }

  /** The next episode is fetched too, so that it is there when this one is labelled. */
  open(index) {
    this.choice.selectedIndex = Math.max(0, Math.min(index, this.choice.length - 1));
    Object.assign(this, { step: 0, badFrom: undefined, startedAt: undefined });
    for (const [place] of this.settings.episodes.slice(this.choice.selectedIndex).slice(0, 2)) {
      if (!this.asked.has(place)) this.send?.({ place, wants: "episode" });
      this.asked.add(place);
    }
    this.drawEpisode();
  }

  receive({ episode, marks, fault }) {
    if (episode) {
      this.episodes.set(episode.place, episode);
      return episode.place === this.place && this.drawEpisode();
    }
    this.unsaved = Math.max(0, this.unsaved - 1);
    this.fault = fault;
    this.marks = marks ?? this.marks;
    this.drawMarks();
  }

  change(request) {
    this.unsaved += 1;
    this.send({ place: this.place, ...request });
    this.drawMarks();
  }

  judge(label, start, stop) {
    this.change({ add: [[label, start, stop]] });
    this.open(this.choice.selectedIndex + 1);
  }

  markBad() {
    const from = this.badFrom;
    this.badFrom = from === undefined ? this.step : undefined;
    if (from === undefined) return this.drawMarks();
    this.change({ add: [["bad", Math.min(from, this.step), Math.max(from, this.step) + 1]] });
  }

  remove() {
    const marks = this.marks[this.place] ?? [];
    const here = marks.filter(([label, start, stop]) => label === "bad" && start <= this.step && this.step < stop);
    this.change({ remove: here.length ? here : marks.filter(([label]) => OUTCOMES.includes(label)) });
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const stride = event.shiftKey ? 10 : 1;
    const length = this.episode?.length;
    const moves = { arrowup: () => this.open(this.choice.selectedIndex - 1), arrowdown: () => this.open(this.choice.selectedIndex + 1) };
    const looks = { " ": () => this.togglePlay(), arrowleft: () => this.seek(this.step - stride), arrowright: () => this.seek(this.step + stride) };
    const labels = {
      s: () => this.judge("success", length - 1, length),
      m: () => this.judge("success", this.step, this.step + 1),
      f: () => this.judge("failure", 0, length),
      b: () => this.markBad(),
      x: () => this.remove(),
    };
    const key = event.key.toLowerCase();
    if (!(key in { ...moves, ...looks, ...labels })) return;
    event.preventDefault();
    event.stopPropagation();
    // An episode that is not yet on show cannot be judged, and a key that is held down judges only one.
    ({ ...moves, ...(length && looks), ...(length && this.send && !event.repeat && labels) })[key]?.();
  }

  seek(step) {
    if (!this.episode) return;
    this.step = Math.max(0, Math.min(Math.floor(step), this.episode.length - 1));
    this.startedAt = undefined;
    this.video.pause();
    if (this.episode.video) this.video.currentTime = (this.step + 0.5) * this.settings.seconds;
    this.drawCursor();
  }

  togglePlay() {
    if (!this.episode || this.startedAt !== undefined) return this.seek(this.step);
    if (this.step === this.episode.length - 1) this.seek(0);
    const startedAt = (this.startedAt = performance.now() / 1000 - this.step * this.settings.seconds);
    if (this.episode.video) this.video.play().catch(() => {}); // a quick next key cancels this one
    const tick = () => {
      if (this.startedAt !== startedAt) return;
      const seconds = this.episode.video ? this.video.currentTime : performance.now() / 1000 - startedAt;
      this.step = Math.floor(seconds / this.settings.seconds);
      if (this.step >= this.episode.length - 1 || this.video.ended) return this.seek(this.episode.length);
      this.drawCursor();
      requestAnimationFrame(tick);
    };
    tick();
  }

  drawEpisode() {
    const { episode } = this;
    const rows = episode?.rows ?? [];
    const reasons = this.settings.episodes[this.choice.selectedIndex][2];
    this.reasons.textContent = reasons ? `It ${reasons}.` : "Nothing stands out in it.";
    this.names.replaceChildren(...rows.map(({ name }) => element("div", { title: name }, name)));
    this.curves.replaceChildren(...rows.map((row) => curves(episode, row)));
    this.video.hidden = !episode?.video;
    if (episode?.video) this.video.src = `data:video/mp4;base64,${episode.video}`;
    else this.video.removeAttribute("src"), this.video.load();
    const notes = ["Readings are green and commands violet.", episode?.fault, episode?.hidden && `${episode.hidden} more columns are not drawn.`];
    this.note.textContent = episode ? notes.filter(Boolean).join(" ") : "Waiting for the kernel…";
    this.drawMarks();
    this.drawCursor();
  }

  drawMarks() {
    this.settings.episodes.forEach(([place, name], index) => {
      const labels = new Set((this.marks[place] ?? []).map(([label]) => label));
      this.choice.options[index].text = `${name}: ${[...labels].join(", ") || "no label"}`;
    });
    const marks = this.marks[this.place] ?? [];
    const begun = this.badFrom === undefined ? "" : ` A bad stretch begins at step ${this.badFrom}: move to its end and press B.`;
    this.labels.textContent = `Labels: ${marks.map(inWords).join("; ") || "none"}.${begun}`;
    const share = (steps) => `${(100 * steps) / (this.episode?.length ?? Infinity)}%`;
    const band = ([label, start, stop]) => element("i", { className: `dt-${label}`, style: `left:${share(start)};width:${share(stop - start)}` });
    this.bands.replaceChildren(...marks.filter(([label]) => label !== "failure").map(band));
    const judged = Object.values(this.marks).filter((each) => each.some(([label]) => OUTCOMES.includes(label))).length;
    const saved = this.send ? `${judged} of ${this.choice.length} judged in ${this.settings.file}` : "";
    this.saving.textContent = this.fault ?? (this.unsaved ? "Not saved yet: waiting for the kernel…" : saved);
    this.saving.classList.toggle("dt-fault", Boolean(this.fault));
  }

  drawCursor() {
    const { episode, step } = this;
    this.button.textContent = this.startedAt === undefined ? "Play" : "Pause";
    this.clock.textContent = episode ? `Step ${step} of ${episode.length}, ${(step * this.settings.seconds).toFixed(1)} s` : "";
    this.cursor.style.left = `${(100 * step) / (episode?.length ?? 1)}%`;
    const at = episode?.steps.findLastIndex((each) => each <= step);
    const value = ({ low, high, heights }) => low + ((high - low) * heights.find((each) => each.length)[at]) / 100;
    this.values.replaceChildren(...(episode?.rows ?? []).map((row) => element("div", {}, String(Number(value(row).toPrecision(2))))));
  }
}

export function mountStatic(root) {
  const { settings, answers } = JSON.parse(root.firstElementChild.textContent);
  const labeller = new Labeller(root, settings);
  answers.forEach((answer) => labeller.receive(answer));
  labeller.open(0);
}

export default {
  render({ model, el }) {
    const labeller = new Labeller(el, model.get("settings"), (request) => model.send(request));
    model.on("msg:custom", (answer) => labeller.receive(answer));
    labeller.change({});
    labeller.open(0);
  },
};
