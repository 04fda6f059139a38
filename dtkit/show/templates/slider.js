// The slider, in a notebook and in a report alike. It shows the cards that it holds, so it never waits for a kernel.
//
// A card has a kind, a value and a seed, and any of: facts, video, picture, warning, fault, text, bars, and returns with failed.
// Their words come from users' data, so they only ever enter the page as text.

const SNAP = 0.008; // of the track: a release this near a card takes that card
const PATIENCE = 8000; // ms, before the kernel is called slow

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function interpolate(x, xs, ys) {
  const right = Math.max(1, xs.findIndex((knot, index) => x <= knot || index === xs.length - 1));
  const share = Math.min(1, Math.max(0, (x - xs[right - 1]) / (xs[right] - xs[right - 1])));
  return ys[right - 1] + share * (ys[right] - ys[right - 1]);
}

/** JupyterLab cancels Enter before a box would report its change. */
function numberBox(properties, onchange) {
  const box = element("input", { type: "number", ...properties, onchange });
  box.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    onchange();
  };
  return box;
}

function at(place, tag, className, text) {
  return element(tag, { className, style: `left:${100 * place}%` }, text);
}

const addresses = new WeakMap();

function videoAddress(card) {
  if (!addresses.has(card)) {
    const bytes = Uint8Array.from(atob(card.video), (letter) => letter.charCodeAt(0));
    addresses.set(card, URL.createObjectURL(new Blob([bytes], { type: "video/mp4" })));
  }
  return addresses.get(card);
}

function barChart(bars) {
  const top = Math.max(1e-9, ...bars.map(([, value]) => value));
  const rows = bars.flatMap(([name, value, colour]) => {
    const bar = element("i");
    Object.assign(bar.style, { width: `${(100 * Math.max(value, 0)) / top}%`, backgroundColor: colour });
    return [element("span", {}, name), element("span", {}, bar), element("span", {}, value.toFixed(1))];
  });
  return element("div", { className: "dt-bars" }, ...rows);
}

class Pane {
  constructor() {
    this.video = element("video", { muted: true, playsInline: true });
    this.about = element("div", { className: "dt-about" });
    this.root = element("div", { className: "dt-pane", hidden: true }, this.video, this.about);
  }

  /** Returns whether the card is another than before. */
  show(card) {
    if (card === this.card) return false;
    this.card = card;
    this.root.hidden = !card;
    this.video.hidden = !card?.video;
    if (card?.video) this.video.src = videoAddress(card);
    if (!card) return true;
    const facts = (card.facts ?? []).flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
    const notes = [card.warning, card.fault].filter(Boolean).map((text) => element("p", { className: "dt-warning" }, text));
    const save = card.video && element("a", { href: this.video.src, download: `${card.kind}-${card.value}-start-${card.seed}.mp4` }, "Save clip");
    const picture = card.picture && element("img", { src: `data:image/svg+xml;base64,${card.picture}`, alt: "Planned motion" });
    const parts = [picture, card.text && element("p", {}, card.text), card.bars && barChart(card.bars), element("dl", {}, ...facts)];
    this.about.replaceChildren(...[...parts, ...notes, save].filter(Boolean));
    return true;
  }
}

/** `ask` requests exact values. Without it the slider snaps to the cards that it has. */
class Slider {
  constructor(root, settings, ask, remember) {
    Object.assign(this, { root, settings, ask, remember, seed: settings.seed, cards: new Map() });
    this.values = [settings.value, settings.second ?? settings.values[0]]; // of the two panes
    this.panes = [new Pane(), new Pane()];
    this.ranges = [this.range(0, settings.label), this.range(1, `${settings.label}, second pane`)];
    this.marks = element("div", { className: "dt-marks" });
    this.dots = element("div", { className: "dt-dots" });
    this.spread = element("p", { className: "dt-spread" });
    this.status = element("p", { className: "dt-status", role: "status" });
    for (const { video } of this.panes) video.onended = () => this.videos().every((each) => each.ended) && this.play();
    const panes = element("div", { className: "dt-panes" }, ...this.panes.map((pane) => pane.root));
    root.classList.add("dt-slider", "tex2jax_ignore");
    root.replaceChildren(this.axis(), this.ranges[0], this.marks, this.ranges[1], this.controls(), this.status, panes, this.spread);
  }

  placeOf(value) {
    return interpolate(value, this.settings.values, this.settings.places);
  }

  rounded(value) {
    const { digits } = this.settings;
    return digits < 0 ? Math.round(value / 10 ** -digits) * 10 ** -digits : Number(value.toFixed(digits));
  }

  axis() {
    const { caption, histogram = [], ticks } = this.settings;
    const bars = histogram.map((height) => element("i", { style: `height:${100 * height}%` }));
    return element(
      "div",
      { className: "dt-axis" },
      caption && element("div", {}, caption),
      bars.length && element("div", { className: "dt-histogram" }, ...bars, this.dots),
      element("div", { className: "dt-ticks" }, ...ticks.map(([place, label]) => at(place, "span", "", label))),
    );
  }

  range(pane, label) {
    const input = element("input", { type: "range", min: 0, max: 1, step: "any", ariaLabel: label });
    const value = () => this.rounded(interpolate(Number(input.value), this.settings.places, this.settings.values));
    input.oninput = () => {
      this.values[pane] = value();
      this.dragged = input;
      this.draw();
    };
    input.onchange = input.onpointerup = () => this.dragged && this.release(pane, value(), SNAP);
    input.onkeydown = (event) => {
      const way = { ArrowRight: 1, ArrowUp: 1, ArrowLeft: -1, ArrowDown: -1 }[event.key];
      if (!way) return;
      event.preventDefault();
      event.stopPropagation(); // JupyterLab would move to another cell
      const beyond = this.held(this.settings.kinds[0]).filter((card) => way * (card.value - this.values[pane]) > 0);
      if (beyond.length) this.release(pane, way * Math.min(...beyond.map((card) => way * card.value)));
    };
    return input;
  }

  controls() {
    const { label, kinds, values } = this.settings;
    const labelled = (text, input) => element("label", {}, `${text} `, input);
    const choice = (options, onchange) => element("select", { onchange }, ...options.map(([value, text]) => new Option(text, value)));
    const limited = (value) => this.rounded(Math.min(values.at(-1), Math.max(values[0], value)));
    this.numbers = ["dt-value", "dt-second"].map((className, pane) =>
      numberBox({ step: "any", className }, () => {
        const typed = this.numbers[pane].valueAsNumber;
        this.release(pane, Number.isNaN(typed) ? this.values[pane] : limited(typed));
        this.numbers[pane].value = this.values[pane];
      }),
    );
    this.second = labelled("Second", this.numbers[1]);
    const others = [["", "nothing"], ["value", `another ${label.toLowerCase()}`]];
    if (kinds.includes("demonstration")) others.push(["demonstration", "the nearest demonstration"]);
    this.compare = choice(others, () => this.release(0, this.values[0]));
    this.speed = choice([1, 0.5, 2, 4].map((speed) => [speed, `${speed}×`]), () => this.play());
    const start = numberBox({ min: 0, step: 1, value: this.seed }, () => {
      start.value = this.seed = Math.min(2 ** 31, Math.max(0, Math.round(start.valueAsNumber || 0)));
      this.release(0, this.values[0]);
    });
    const plays = kinds[0] === "clip";
    return element(
      "div",
      { className: "dt-controls" },
      labelled(label, this.numbers[0]),
      plays && labelled("Beside it", this.compare),
      this.second,
      plays && labelled("Speed", this.speed),
      this.ask && (kinds.includes("spread") || kinds[0] === "plan") && labelled("Start", start),
    );
  }

  add(card) {
    const key = [card.kind, card.value, card.seed].join();
    if (!this.cards.has(key)) this.cards.set(key, card);
  }

  held(kind) {
    return [...this.cards.values()].filter((card) => card.kind === kind && card.seed === this.seed);
  }

  nearest(kind, value) {
    const distance = (card) => Math.abs(this.placeOf(card.value) - this.placeOf(value));
    return this.held(kind).reduce((best, card) => (best && distance(best) <= distance(card) ? best : card), undefined);
  }

  /** The kind and value that each open pane should show. */
  wanted() {
    const main = [this.settings.kinds[0], this.values[0]];
    const second = { value: [main[0], this.values[1]], demonstration: ["demonstration", this.values[0]] }[this.compare.value];
    return second ? [main, second] : [main];
  }

  release(pane, value, reach = 0) {
    const near = this.nearest(this.settings.kinds[0], value);
    const snaps = near && (!this.ask || Math.abs(this.placeOf(near.value) - this.placeOf(value)) <= reach);
    this.values[pane] = snaps ? near.value : value;
    this.dragged = null;
    this.askedAt = Date.now();
    this.remember?.(this.values[0], this.seed);
    this.ask?.({ values: this.wanted().map(([, each]) => each), seed: this.seed, compare: this.compare.value });
    if (this.ask) setTimeout(() => this.draw(), PATIENCE + 50);
    this.draw();
  }

  videos() {
    return this.panes.filter((pane) => pane.card?.video).map((pane) => pane.video);
  }

  /** Both start together, and the quicker waits for the slower. */
  play() {
    for (const video of this.videos()) {
      video.defaultPlaybackRate = video.playbackRate = Number(this.speed.value);
      video.currentTime = 0;
      video.play().catch(() => {}); // a quick next move cancels this one
    }
  }

  describeWait(missing) {
    if (!missing || !this.ask) return "";
    if (this.dragged) return `Showing the nearest clip. Release for exactly ${missing[1]}.`;
    const isSlow = Date.now() - this.askedAt > PATIENCE;
    return `Working on ${missing[1]}…${isSlow ? " The kernel has not answered yet: it may be busy or stopped." : ""}`;
  }

  draw() {
    const wanted = this.wanted();
    const shown = wanted.map(([kind, value]) => this.nearest(kind, value));
    const isExact = wanted.map(([, value], pane) => shown[pane]?.value === value);
    if (this.panes.map((pane, index) => pane.show(shown[index])).some(Boolean)) this.play();
    this.panes.forEach((pane, index) => pane.root.classList.toggle("dt-waiting", Boolean(this.ask) && !this.dragged && isExact[index] === false));
    this.status.textContent = this.describeWait(wanted.find((_, pane) => !isExact[pane]));

    this.ranges.forEach((input, pane) => {
      if (input !== this.dragged) input.value = this.placeOf(this.values[pane]);
      input.ariaValueText = this.values[pane];
    });
    this.ranges[1].hidden = this.second.hidden = this.compare.value !== "value";
    this.numbers.forEach((box, pane) => {
      if (!box.matches(":focus") || this.numbered?.[pane] !== this.values[pane]) box.value = this.values[pane];
    });
    this.numbered = [...this.values]; // what is being typed outlasts a card's arrival
    const clips = [...this.held("clip"), ...this.held("plan")];
    this.marks.replaceChildren(...clips.map((card) => at(this.placeOf(card.value), "i", "")));

    const spread = this.held("spread").find((card) => card.value === shown[0]?.value && (isExact[0] || this.dragged));
    const dots = (spread?.returns ?? []).map((value, index) => at(this.placeOf(value), "b", spread.failed[index] ? "dt-failed" : ""));
    dots.forEach((dot, index) => (dot.style.bottom = `${8 + (80 * index) / dots.length}%`));
    this.dots.replaceChildren(...dots);
    this.spread.textContent = spread ? (spread.fault ?? `${spread.text} The dots above mark them.`) : "";
  }
}

export function mountStatic(root) {
  const { settings, cards } = JSON.parse(root.firstElementChild.textContent);
  const slider = new Slider(root, settings);
  cards.forEach((card) => slider.add(card));
  slider.draw();
}

export default {
  render({ model, el }) {
    const settings = model.get("settings");
    const remember = (value, seed) => {
      model.set("value", value);
      model.set("seed", seed);
      model.save_changes();
    };
    const ask = settings.can_ask ? (request) => model.send(request) : undefined;
    const slider = new Slider(el, { ...settings, value: model.get("value"), seed: model.get("seed") }, ask, remember);
    const collect = () => {
      const count = Math.min(model.get("delivered"), settings.slots);
      for (let slot = 0; slot < count; slot++) slider.add(model.get(`card_${slot}`));
      slider.draw();
    };
    model.on("change:delivered", collect);
    collect();
  },
};
