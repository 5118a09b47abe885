// The plots over time. They share one zoom, one cursor and one hover, so plotly only draws them.

const MARGIN = { l: 52, r: 8, t: 4, b: 22 };
const MOST_LISTED = 16;
const span = extent(drawn.flatMap(({ time }) => [time[0], time.at(-1)]));
const panels = [];
let view = span;
let now = span[0];

const stops = drawn.flatMap((trial) => trial.stops.map(([time, reason]) => ({ trial, time, reason })));
const blamed = (joint) => stops.some(({ reason }) => reason.includes(`'${joint}'`) || ` ${reason}`.includes(` ${joint} (`));

function timeLayout(height, yaxis) {
  const upright = (x, line) => ({ type: "line", yref: "paper", x0: x, x1: x, y0: 0, y1: 1, line });
  const shapes = stops.filter(({ trial }) => !hidden.has(trial.index)).slice(0, MOST_LISTED).map(({ time }) => upright(time, { color: css("--bad"), width: 1.5, dash: "dash" }));
  if (data.apart !== null) shapes.push(upright(data.apart, { color: css("--soft"), width: 1, dash: "dot" }));
  return { height, margin: MARGIN, shapes, xaxis: axis({ range: [...view], ticksuffix: " s" }), yaxis: axis({ nticks: 5, ...yaxis }) };
}

// One trace for a series, with gaps between its trials: hundreds of traces a plot would make zooming crawl.
function joined(members, pick) {
  const [x, y] = [[], []];
  for (const trial of members) {
    const values = pick(trial);
    for (let i = indexAt(trial.time, view[0]), end = indexAt(trial.time, view[1]) + 1; values && i <= end && i < values.length; i++) {
      x.push(trial.time[i]);
      y.push(Number.isFinite(values[i]) ? values[i] : null);
    }
    x.push(null);
    y.push(null);
  }
  return { x, y };
}

// `solid` and `dotted` are a name and a function from a trial to its values.
function curves(title, unit, solid, dotted, { height = 135, className = "", scale = () => "linear" } = {}) {
  const make = () => {
    const all = shownSeries(drawn.filter(solid[1]));
    const lines = all.flatMap(({ name, colour, symbol, members }, layer) => {
      // Curves that coincide can all be seen: the few get thinner toward the top, and each has its symbol at times of its own.
      const width = members.length > 1 ? 1 : all.length <= 3 ? 1.3 + 0.9 * (all.length - 1 - layer) : 1.3;
      const line = (pick, style) => ({ mode: "lines", ...joined(members, pick), line: { color: colour, ...style }, opacity: members.length > 3 ? 0.6 : 0.9, showlegend: false });
      const [first] = members;
      const places = [0, 1, 2].map((k) => indexAt(first.time, view[0] + ((view[1] - view[0]) * (k + (layer + 0.5) / all.length)) / 3));
      const symbols = { mode: "markers", x: places.map((i) => first.time[i]), y: places.map((i) => solid[1](first)[i]), marker: { color: colour, symbol, size: 6 } };
      return [line(solid[1], { width }), ...(dotted ? [line(dotted[1], { width: 1.2, dash: "dot" })] : []), { ...symbols, name: plain(name) }];
    });
    const heights = lines.flatMap(({ y }) => (scale() === "log" ? y.map((value) => (value > 0 ? Math.log10(value) : null)) : y));
    const [low, high] = extent(heights, scale() === "linear" && className.includes("wide") && view === span ? [0, 0] : undefined);
    const room = 0.06 * (high - low) || 1e-3;
    return { data: lines, layout: timeLayout(height, { type: scale(), exponentformat: "e", range: low <= high ? [low - room, high + room] : [0, 1] }) };
  };
  const reading = (trial, time) => {
    if (!solid[1](trial) || time > trial.time.at(-1) + 1e-3) return "";
    const [first, second] = [solid, dotted].map((curve) => (curve ? curve[1](trial)[indexAt(trial.time, time)] : NaN));
    const words = (value, name) => (Number.isFinite(value) ? `${digits(value)} ${unit} ${name}`.trim() : "no reading");
    return Number.isFinite(second) ? `${words(first, solid[0])}, ${words(second, dotted[0])}` : words(first, "");
  };
  addPanel(`${title}${unit && `, ${unit}`}`, make, reading, { note: dotted ? `${solid[0]}; dotted, ${dotted[0]}` : solid[0], className });
}

const rowLabels = (names) => names.map((name, y) => ({ text: plain(name), xref: "paper", x: 0, y: y - 0.3, xanchor: "left", showarrow: false }));
const rowsLayout = (names, height) => ({
  ...timeLayout(height * names.length + MARGIN.t + MARGIN.b, { range: [names.length - 0.5, -0.5], showticklabels: false, showgrid: false }),
  annotations: rowLabels(names),
});

function events() {
  const kinds = [...new Set(drawn.flatMap((trial) => Object.keys(trial.events)))].slice(0, 24);
  const make = () => {
    const lines = shownSeries(drawn).map(({ name, colour, symbol, members }, layer, all) => {
      const marks = members.flatMap((trial) => Object.entries(trial.events).flatMap(([kind, { times }]) => Array.from(times, (time) => [time, kinds.indexOf(kind)])));
      const y = marks.map(([, row]) => (row < 0 ? null : row + (0.35 * (layer + 0.5)) / all.length));
      return { mode: "markers", name: plain(name), x: marks.map(([time]) => time), y, marker: { color: colour, symbol, size: marks.length > 200 ? 4 : 8 } };
    });
    return { data: lines, layout: rowsLayout(kinds, 34) };
  };
  const reading = (trial, time, near) =>
    Object.entries(trial.events).flatMap(([kind, { times, texts, count }]) => {
      const i = indexAt(times, time + near);
      const more = texts[i] ?? (count > 1 ? `${count} in all` : "");
      return Math.abs(times[i] - time) <= near ? `${kind} at ${digits(times[i])} s${more && `: ${more}`}` : [];
    }).join("; ");
  if (kinds.length) addPanel("Events", make, reading, { className: "wide" });
}

function calls() {
  const scripts = drawn.filter((trial) => trial.calls.length).slice(0, COLOURS.length);
  const spans = (trial) => trial.calls.map(([from, call, text], i) => ({ from, until: trial.calls[i + 1]?.[0] ?? trial.time.at(-1), call, text })).filter(({ call }) => call !== "hold");
  const make = () => {
    const bars = visible(scripts).map((trial) => {
      const parts = spans(trial).map((part) => ({ ...part, from: Math.max(part.from, view[0]), until: Math.min(part.until, view[1]) })).filter(({ from, until }) => from < until);
      return {
        type: "bar", orientation: "h", name: plain(trial.name), width: 0.5, y: parts.map(() => scripts.indexOf(trial) + 0.2),
        base: parts.map(({ from }) => from), x: parts.map(({ from, until }) => until - from), text: parts.map(({ call }) => plain(call)),
        textposition: "inside", insidetextanchor: "middle", textangle: 0, textfont: { color: css("--ink") },
        marker: { color: `${trial.colour}44`, line: { color: trial.colour, width: 1 } },
      };
    });
    return { data: bars, layout: { ...rowsLayout(scripts.map(({ name }) => name), 42), barmode: "overlay" } };
  };
  const reading = (trial, time) => spans(trial).find(({ from, until }) => from <= time && time < until)?.text;
  if (scripts.length) addPanel("Calls", make, reading, { note: "each until the next", className: "wide" });
}

function buildTimeline() {
  const wide = { height: 170, className: "wide" };
  calls();
  for (const [hasGoal, title] of [[true, "Error: tool to goal"], [false, "Error: tool to its commanded position"]]) {
    const error = (trial) => (trial.hasGoal === hasGoal && trial.error.some((value) => value > 0) ? trial.error : null);
    const isTrue = drawn.some((trial) => error(trial) && trial.isTrue);
    const byEncoders = ["by the encoders", (trial) => trial.errorByEncoders];
    if (drawn.some(error)) curves(title, "mm", [isTrue ? "true" : "as measured", error], isTrue && byEncoders, { ...wide, scale: () => $("scale").value });
  }
  events();
  const force = (trial) => (known(trial.externalForce) ? trial.externalForce : null);
  const touched = drawn.some((trial) => trial.contactForce.some((value) => value > 0));
  if (drawn.some(force)) curves("External force at the tool", "N", ["estimated", force], touched && ["true, in collisions", (trial) => trial.contactForce], { className: "wide" });

  for (const joint of new Set(drawn.flatMap((trial) => trial.joints))) {
    const owner = drawn.find((trial) => trial.joints.includes(joint));
    const unit = owner.units[owner.joints.indexOf(joint)];
    const of = (quantity) => (trial) => trial[quantity][trial.joints.indexOf(joint)];
    const look = { className: blamed(joint) ? "blamed" : "" };
    curves(`${joint} position`, unit, ["measured", of("q")], ["commanded", of("goal")], look);
    curves(`${joint} speed`, unit && `${unit}/s`, ["measured", of("v")], null, look);
    curves(`${joint} ${unit === "m" ? "force" : "torque"}`, { rad: "N m", m: "N" }[unit] ?? "", ["measured", of("torque")], ["commanded", of("effort")], look);
  }
}

const placeOf = (share) => `calc(${MARGIN.l}px + (100% - ${MARGIN.l + MARGIN.r}px) * ${share})`;
const shareOf = (time) => (time - view[0]) / (view[1] - view[0]);

function showCursors() {
  for (const { cursor } of panels) Object.assign(cursor, { hidden: now < view[0] || now > view[1] }).style.left = placeOf(shareOf(now));
}

function showTip(event, time, lines) {
  const tip = Object.assign($("tip"), { hidden: !lines.length });
  const rest = lines.length > MOST_LISTED ? [element("div", {}, `and ${lines.length - MOST_LISTED} more`)] : [];
  const rows = lines.slice(0, MOST_LISTED).map(([trial, text]) => element("div", {}, mark(trial), `${trial.name}: ${text}`));
  tip.replaceChildren(element("b", {}, `${time.toFixed(3)} s`), ...rows, ...rest);
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 18))}px`;
  tip.style.top = `${Math.max(0, Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4))}px`;
}

// `reading(trial, time, near)` says what the plot has for a trial within `near` seconds of a time.
function addPanel(title, make, reading, options) {
  const panel = new Figure($("panels"), title, make, options);
  const { area } = panel;
  const brush = element("div", { className: "brush", hidden: true });
  area.append(brush, (panel.cursor = element("div", { className: "cursor" })));
  panels.push(panel);

  const perPixel = () => (view[1] - view[0]) / (area.clientWidth - MARGIN.l - MARGIN.r);
  const timeOf = (event) => Math.min(Math.max(view[0] + (event.clientX - area.getBoundingClientRect().left - MARGIN.l) * perPixel(), view[0]), view[1]);
  const zoom = (to) => ((view = to), redraw(panels));
  let began = null;
  area.onpointermove = (event) => {
    const time = timeOf(event);
    showTip(event, time, visible(drawn).map((trial) => [trial, reading(trial, time, 8 * perPixel())]).filter(([, text]) => text));
    if (began === null) return;
    Object.assign(brush, { hidden: false }).style.left = placeOf(shareOf(Math.min(began, time)));
    brush.style.width = `${Math.abs(time - began) / perPixel()}px`;
  };
  area.onpointerdown = (event) => {
    began = timeOf(event);
    area.setPointerCapture(event.pointerId);
    area.onpointermove(event);
  };
  area.onpointerup = (event) => {
    const ends = extent([began, timeOf(event)]);
    [began, brush.hidden] = [null, true];
    if (ends[1] - ends[0] > Math.max(6 * perPixel(), 1e-4)) zoom(ends);
    else setTime(ends[0]);
  };
  area.onpointercancel = area.onpointerleave = (event) => {
    [began, brush.hidden] = [null, true];
    $("tip").hidden = event.type === "pointercancel" || event.pointerType === "mouse"; // a finger has nowhere to hover
  };
  area.ondblclick = () => zoom(span);
}
