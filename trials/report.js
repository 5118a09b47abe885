// Draws the comparison that report.py put into the page. Users' text reaches the page only through
// textContent, and plotly only through plain().
"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const COLOURS = ["#2a7de1", "#f28e2b", "#1fa67a", "#e0475b", "#9467d6", "#17b3c9", "#c9a400", "#e673b8", "#9c755f", "#7d8899"];
const QUANTITIES = ["q", "v", "effort", "torque"];
const hidden = new Set();

const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;").replaceAll("%", "&#37;");
const css = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function columns(packed, count) {
  const values = new Float32Array(Uint8Array.from(atob(packed), (c) => c.charCodeAt(0)).buffer);
  const length = values.length / count;
  return Array.from({ length: count }, (_, i) => values.subarray(i * length, (i + 1) * length));
}

// Repeats share a colour, unless there is nothing else to tell apart.
const series = data.groups.length > 1 || (data.groups.length && data.trials.length > COLOURS.length) ? data.groups : data.trials;
const trials = data.trials.map((line, index) => ({ index, label: plain(line.name), ...data.drawings[index] }));
series.forEach((line, i) => line.members.forEach((member) => (trials[member].colour = COLOURS[i % COLOURS.length])));
const drawn = trials.filter((trial) => trial.joints);
for (const trial of drawn) {
  const n = trial.joints.length;
  const [time, error, ...rest] = columns(trial.curves, 2 + QUANTITIES.length * n);
  const paths = columns(trial.paths, 9);
  Object.assign(trial, { time, error: error.map((metres) => 1000 * metres) });
  Object.assign(trial, { tool: paths.slice(0, 3), ball: paths.slice(3, 6), goal: paths.slice(6) });
  QUANTITIES.forEach((name, i) => (trial[name] = rest.slice(i * n, (i + 1) * n)));
  for (const event of Object.values(trial.events)) [event.times] = columns(event.times, 1);
}
const known = (values) => values.some(Number.isFinite);
const visible = (list) => list.filter((trial) => !hidden.has(trial.index));

// One trace a colour, with gaps between its trials: hundreds of traces a plot would make zooming crawl.
// `pick` gives a trial's coordinates by axis name, and optionally a text for each point.
function traces(list, pick, style) {
  const byColour = new Map();
  for (const trial of visible(list)) {
    const points = pick(trial);
    if (!points) continue;
    if (!byColour.has(trial.colour)) byColour.set(trial.colour, { count: 0, parts: {} });
    const joined = byColour.get(trial.colour);
    joined.count += 1;
    points.text ??= Array(points.x.length).fill(trial.label);
    for (const [key, values] of Object.entries(points)) {
      const all = (joined.parts[key] ??= []);
      for (const value of values) all.push(value);
      all.push(null);
    }
  }
  // A few single lines get thinner toward the top, so that those which coincide can all be seen.
  const width = (layer) => (byColour.size <= 4 ? 1.3 + 0.8 * (byColour.size - 1 - layer) : 1.4);
  return [...byColour].map(([color, { count, parts }], layer) => ({
    type: "scatter",
    mode: "lines",
    ...parts,
    ...style,
    opacity: count > 3 ? 0.6 : 0.9,
    line: { color, width: count > 1 ? 1.1 : width(layer), ...style.line },
    marker: { color, ...style.marker },
  }));
}

const axis = (more) => ({ gridcolor: css("--rule"), zeroline: false, linecolor: css("--rule"), ...more });

function plot(id, lines, layout) {
  const base = {
    paper_bgcolor: css("--card"),
    plot_bgcolor: css("--card"),
    font: { family: "system-ui, sans-serif", size: 11, color: css("--soft") },
    margin: { l: 55, r: 10, t: 10, b: 45 },
    height: 420,
    showlegend: false,
    hovermode: "closest",
    uirevision: "keep the zoom",
  };
  const buttons = [["zoom2d", "pan2d", "resetScale2d", "toImage"]];
  const modeBarButtons = layout.scene ? [["resetCameraDefault3d", "toImage"]] : buttons;
  return Plotly.react(id, lines, { ...base, ...layout }, { responsive: true, displaylogo: false, modeBarButtons });
}

function timePanels() {
  const rows = [];
  const curve = (pick, unit) => (where) => traces(drawn, pick, { ...where, hovertemplate: `%{y:.5g} ${unit} at %{x:.3f} s<br>%{text}<extra></extra>` });
  for (const [hasGoal, title] of [[true, "Error: tool to goal"], [false, "Error: tool to its commanded position"]]) {
    const has = (trial) => trial.hasGoal === hasGoal && trial.error.some((value) => value > 0);
    const lines = curve((trial) => has(trial) && { x: trial.time, y: trial.error }, "mm");
    if (drawn.some(has)) rows.push({ height: 170, panels: [{ title: `<b>${title}</b>, mm`, lines, y: { rangemode: "tozero", type: $("scale").value, exponentformat: "e" } }] });
  }

  const kinds = [...new Set(drawn.flatMap((trial) => Object.keys(trial.events)))].slice(0, 24);
  if (kinds.length) {
    const marks = (kind, row) => (trial) => {
      if (!Object.hasOwn(trial.events, kind)) return null;
      const { times, texts, count } = trial.events[kind];
      const shift = 0.6 * ((trial.index + 0.5) / trials.length - 0.5);
      const text = Array.from(times, (_, i) => `${trial.label}: ${plain(texts[i] ?? `${count} in all`)}`);
      return { x: times, y: Array(times.length).fill(row + shift), text };
    };
    const style = (kind) => ({
      mode: "markers",
      marker: drawn.some((trial) => trial.events[kind]?.count > 20) ? { symbol: "line-ns-open", size: 6 } : { symbol: "diamond", size: 9 },
      hovertemplate: `${plain(kind)} at %{x:.3f} s<br>%{text}<extra></extra>`,
    });
    const lines = (where) => kinds.flatMap((kind, row) => traces(drawn, marks(kind, row), { ...where, ...style(kind) }));
    const y = { tickvals: kinds.map((_, row) => row), ticktext: kinds.map(plain), range: [kinds.length - 0.5, -0.5], automargin: true };
    rows.push({ height: 26 * kinds.length + 6, panels: [{ title: "<b>Events</b>", lines, y }] });
  }

  for (const joint of new Set(drawn.flatMap((trial) => trial.joints))) {
    const owner = drawn.find((trial) => trial.joints.includes(joint));
    const unit = owner.units[owner.joints.indexOf(joint)];
    const force = { rad: "N m", m: "N" }[unit] ?? "";
    const panels = [["q", "position", unit], ["v", "speed", unit && `${unit}/s`], [$("torque").value, unit === "m" ? "force" : "torque", force]];
    const pick = (quantity) => (trial) => trial.joints.includes(joint) && { x: trial.time, y: trial[quantity][trial.joints.indexOf(joint)] };
    rows.push({
      height: 110,
      panels: panels.map(([quantity, name, unit]) => ({ title: `<b>${plain(joint)}</b> ${name}${unit && ", "}${unit}`, lines: curve(pick(quantity), unit) })),
    });
  }
  return rows;
}

function drawTime() {
  const [TITLE, LABELS, GUTTER] = [22, 26, 0.05];
  const rows = timePanels();
  const height = rows.reduce((sum, row) => sum + TITLE + row.height + LABELS, 0);
  const layout = { height: height + 30, margin: { l: 55, r: 10, t: 10, b: 20 }, annotations: [], shapes: [] };
  const lines = [];
  let [top, count] = [height, 0];
  for (const row of rows) {
    top -= TITLE;
    row.panels.forEach((panel, column) => {
      const id = ++count > 1 ? count : "";
      const width = (1 + GUTTER) / row.panels.length;
      const domain = [column * width, Math.min(1, (column + 1) * width - GUTTER)];
      layout[`xaxis${id}`] = axis({ domain, anchor: `y${id}`, ticksuffix: " s", ...(id && { matches: "x" }) });
      layout[`yaxis${id}`] = axis({ domain: [(top - row.height) / height, top / height], anchor: `x${id}`, fixedrange: true, nticks: 5, ...panel.y });
      const place = { xref: "paper", yref: "paper", x: domain[0], y: top / height, xanchor: "left", yanchor: "bottom" };
      layout.annotations.push({ ...place, text: panel.title, showarrow: false, font: { size: 12, color: css("--ink") } });
      if (data.apart !== null) {
        const line = { color: css("--soft"), width: 1, dash: "dot" };
        layout.shapes.push({ type: "line", xref: `x${id}`, yref: `y${id} domain`, x0: data.apart, x1: data.apart, y0: 0, y1: 1, line });
      }
      lines.push(...panel.lines({ xaxis: `x${id}`, yaxis: `y${id}` }));
    });
    top -= row.height + LABELS;
  }
  return plot("time", lines, layout);
}

// After a zoom in time, each plot's height fits what is in view, so that a small ripple can be read.
function fitHeights(change) {
  if (!Object.keys(change).some((key) => key.startsWith("xaxis"))) return;
  const { data: lines, layout } = $("time");
  const [from, to] = layout.xaxis.range;
  const spans = {};
  for (const { x, y, yaxis } of lines.filter((line) => line.mode === "lines")) {
    const name = yaxis.replace("y", "yaxis");
    const span = (spans[name] ??= [Infinity, -Infinity]);
    (layout[name].type === "log" ? y.map(Math.log10) : y).forEach((value, i) => {
      if (!Number.isFinite(value) || (x[i + 1] ?? x[i]) < from || (x[i - 1] ?? x[i]) > to) return;
      span[0] = Math.min(span[0], value);
      span[1] = Math.max(span[1], value);
    });
  }
  const ranges = Object.entries(spans).filter(([, [low, high]]) => low <= high).map(([name, [low, high]]) => {
    const margin = 0.06 * (high - low) || 1e-3;
    return [`${name}.range`, [low - margin, high + margin]];
  });
  Plotly.relayout("time", Object.fromEntries(ranges));
}

const targets = (list) => [...new Map(list.filter((trial) => trial.target).map((trial) => [`${trial.target}`, trial.target])).values()];

function drawPaths() {
  const hovertemplate = "%{x:.3f}, %{y:.3f}, %{z:.3f} m<br>%{text}<extra></extra>";
  const path = (name, line) =>
    traces(drawn, (trial) => known(trial[name][0]) && { x: trial[name][0], y: trial[name][1], z: trial[name][2] }, { type: "scatter3d", line, hovertemplate });
  const start = (trial) => ({ x: trial.tool[0].slice(0, 1), y: trial.tool[1].slice(0, 1), z: trial.tool[2].slice(0, 1) });
  const [x, y, z] = [0, 1, 2].map((i) => targets(drawn).map((point) => point[i] ?? 0));
  const lines = [
    ...path("goal", { width: 2, color: css("--soft") }),
    ...path("tool", { width: 5 }),
    ...path("ball", { width: 2 }),
    ...traces(drawn, start, { type: "scatter3d", mode: "markers", marker: { size: 4 }, hovertemplate }),
    { type: "scatter3d", mode: "markers", x, y, z, text: "target", marker: { symbol: "x", size: 3, color: css("--ink") }, hovertemplate },
  ];
  // Equal scales, and no side so thin that a flat motion has no room for its labels.
  const spans = ["x", "y", "z"].map((key) =>
    lines.flatMap((line) => line[key]).filter(Number.isFinite).reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]));
  const longest = Math.max(1e-3, ...spans.map(([low, high]) => high - low));
  const scene = { aspectmode: "manual", aspectratio: {}, camera: { eye: { x: 1.05, y: -1.6, z: 0.7 }, center: { x: 0, y: 0, z: -0.12 } } };
  spans.forEach(([low, high], i) => {
    const side = 1.1 * Math.max(high - low, 0.45 * longest);
    scene[`${"xyz"[i]}axis`] = axis({ title: { text: `${"xyz"[i]}, m` }, range: [(low + high - side) / 2, (low + high + side) / 2], nticks: 5 });
    scene.aspectratio["xyz"[i]] = side / longest;
  });
  return plot("paths", lines, { scene, height: 460, margin: { l: 0, r: 0, t: 0, b: 0 } });
}

function drawLandings() {
  const thrown = trials.filter((trial) => trial.landing);
  const hovertemplate = "%{x:.4f}, %{y:.4f} m<br>%{text}<extra></extra>";
  const [x, y] = [0, 1].map((i) => targets(thrown).map((point) => point[i]));
  const lines = [
    ...traces(thrown, ({ landing }) => ({ x: [landing[0]], y: [landing[1]] }), { mode: "markers", marker: { size: 9 }, hovertemplate }),
    { mode: "markers", x, y, text: "target", marker: { symbol: "x-thin-open", size: 12, color: css("--ink") }, hovertemplate },
  ];
  return plot("landings", lines, { xaxis: axis({ title: { text: "x, m" } }), yaxis: axis({ title: { text: "y, m" }, scaleanchor: "x" }) });
}

function drawTicks() {
  const lines = series.flatMap((line) => {
    const members = visible(line.members.map((index) => trials[index])).filter((trial) => trial.counts?.length);
    const y = data.bins.map((_, bin) => members.reduce((sum, trial) => sum + (trial.counts[bin - trial.firstBin] ?? 0), 0));
    const [first, last] = [y.findIndex(Boolean), y.findLastIndex(Boolean)];
    if (first < 0) return [];
    const bins = y.map((_, bin) => bin).slice(Math.max(0, first - 1), last + 2);
    const color = members[0].colour;
    return {
      x: bins.map((bin) => data.bins[bin]),
      y: bins.map((bin) => y[bin] || 0.5), // a log axis has no zero: empty bins lie below its range
      customdata: bins.map((bin) => y[bin]),
      mode: "lines",
      line: { shape: "hv", color, width: 1.4 },
      fill: series.length <= COLOURS.length ? "tozeroy" : "none",
      fillcolor: `${color}22`,
      hovertemplate: `%{customdata} ticks from %{x:.3~r} µs<br>${plain(line.name)}<extra></extra>`,
    };
  });
  const most = lines.reduce((most, line) => Math.max(most, ...line.y), 1);
  return plot("ticks", lines, {
    xaxis: axis({ type: "log", title: { text: "µs" }, tickvals: data.bins.filter((_, bin) => bin % 20 === 0).flatMap((decade) => [decade, 2 * decade, 5 * decade]), tickformat: ",~r" }),
    yaxis: axis({ type: "log", title: { text: "ticks" }, dtick: 1, range: [-0.2, Math.log10(most) + 0.2] }),
  });
}

const cards = [
  ["time", drawTime, drawn.some((trial) => trial.time.length)],
  ["paths", drawPaths, drawn.some((trial) => known(trial.tool[0]) || known(trial.ball[0]))],
  ["landings", drawLandings, trials.some((trial) => trial.landing)],
  ["ticks", drawTicks, drawn.some((trial) => trial.counts.length)],
];
const switches = [];
const isOff = (line) => line.members.every((member) => hidden.has(member));

async function draw() {
  document.body.ariaBusy = "true";
  for (const [node, line] of switches) node.classList.toggle("off", isOff(line));
  for (const [, drawCard, wanted] of cards) {
    await new Promise((done) => setTimeout(done)); // lets the browser show what is ready
    if (wanted) await drawCard();
  }
  fitHeights($("time").layout?.xaxis?.autorange === false ? { xaxis: true } : {});
  document.body.ariaBusy = "false";
}

function asSwitch(node, line) {
  switches.push([node, line]);
  node.onclick = () => {
    const show = isOff(line);
    for (const member of line.members) show ? hidden.delete(member) : hidden.add(member);
    draw();
  };
  return node;
}

const dot = (line) => element("span", { className: "dot", style: `background: ${trials[line.members[0]].colour}` });

function fillTable(id, lines, first, second) {
  $(id).hidden = !lines.length;
  const rows = lines.map((line) => {
    const cells = line.cells.map((text, i) =>
      element("td", { className: line.best.includes(i) ? "best" : "" }, text, element("small", {}, line.intervals[i] && ` ${line.intervals[i]}`)));
    const row = element("tr", {}, element("td", {}, dot(line), line.name), element("td", { className: line.status }, line.status), ...cells);
    return { node: asSwitch(row, line), keys: [line.name, line.status, ...line.values] };
  });
  const body = element("tbody", {}, ...rows.map((row) => row.node));
  const headings = [{ label: first }, { label: second }, ...data.measures].map(({ label, unit = "", meaning = "" }, column) => {
    const heading = element("th", { title: meaning }, `${label} `, element("small", {}, unit));
    heading.onclick = () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const order = (a, b) => (a === null) - (b === null) || sign * (column < 2 ? a.localeCompare(b, "en", { numeric: true }) : a - b);
      body.append(...rows.toSorted((a, b) => order(a.keys[column], b.keys[column])).map((row) => row.node));
    };
    return heading;
  });
  $(id).querySelector("table").append(element("thead", {}, element("tr", {}, ...headings)), body);
}

document.title = $("title").textContent = trials.length <= 3 ? data.trials.map((line) => line.name).join(" vs ") : `${trials.length} trials`;
$("notes").append(...data.notes.map((note) => element("li", {}, note)));
$("notes").hidden = !data.notes.length;
fillTable("groups", data.groups, "settings", "reached");
fillTable("trials", data.trials, "trial", "outcome");
$("divergence").append(data.divergence.join("\n"));
for (const [key, values] of data.settings) {
  const spans = values.map(([value, who]) => element("span", {}, `${value} `, element("small", {}, who && `(${who})`)));
  $("settings").append(element("dt", {}, key), element("dd", {}, ...spans));
}
$("differences").hidden = !data.divergence.length && !data.settings.length;
$("legend").append(...series.map((line) => asSwitch(element("button", {}, dot(line), line.name), line)));
if (data.apart !== null) $("time-hint").append("; the dotted line is where the motions diverge");
if (drawn.some((trial) => trial.reduced)) $("time-hint").append("; long trials show each stretch's least and greatest value");
$("paths-hint").append(`the tool, from the dot${drawn.some((trial) => known(trial.ball[0])) ? ", and the ball (thin)" : ""}; drag to turn`);
for (const [id, , wanted] of cards) $(id).parentElement.hidden = !wanted;
$("scale").onchange = $("torque").onchange = matchMedia("(prefers-color-scheme: dark)").onchange = draw;
draw().then(() => $("time").on?.("plotly_relayout", fitHeights));
