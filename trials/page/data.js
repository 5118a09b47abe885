// Unpacks the comparison that report.py put into the page. Users' text reaches the page only through
// textContent, and plotly only through plain().
"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;").replaceAll("%", "&#37;");
const css = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
const digits = (value, count = 4) => String(Number(value.toPrecision(count)));
const known = (values) => values.some(Number.isFinite);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const bytes = (packed) => Uint8Array.from(atob(packed), (c) => c.charCodeAt(0));

function columns(packed, count) {
  const values = new Float32Array(bytes(packed).buffer);
  const length = values.length / count;
  return Array.from({ length: count }, (_, i) => values.subarray(i * length, (i + 1) * length));
}

// The index of the last of the rising `times` that is not after `time`, or 0.
function indexAt(times, time) {
  let [low, high] = [0, times.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    times[middle] <= time ? (low = middle) : (high = middle - 1);
  }
  return low;
}

function extent(values, [low, high] = [Infinity, -Infinity]) {
  for (const value of values) if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}

// Twelve colours and seven symbols, so no two of 84 looks are alike, and neighbours differ in grey too.
const COLOURS = ["#2a7de1", "#f28e2b", "#1fa67a", "#e0475b", "#9467d6", "#17b3c9", "#c9a400", "#e673b8", "#9c755f", "#7d8899", "#7fb800", "#4b4fc4"];
const SYMBOLS = [["circle", "●"], ["square", "■"], ["triangle-up", "▲"], ["diamond", "◆"], ["triangle-down", "▼"], ["star", "★"], ["cross", "✚"]];
const lookOf = (i) => ({ colour: COLOURS[i % COLOURS.length], symbol: SYMBOLS[i % SYMBOLS.length][0], glyph: SYMBOLS[i % SYMBOLS.length][1] });
const mark = ({ colour, glyph }) => element("span", { className: "mark", style: `color: ${colour}`, ariaHidden: "true" }, glyph);

// Repeats share a look, unless there is nothing else to tell apart.
const series = data.groups.length > 1 || (data.groups.length && data.trials.length > COLOURS.length) ? data.groups : data.trials;
const trials = data.trials.map((line, index) => ({ index, name: line.name, ...data.drawings[index] }));
series.forEach((line, i) => line.members.forEach((member) => Object.assign(trials[member], lookOf(i))));

const drawn = trials.filter((trial) => trial.joints);
for (const trial of drawn) {
  const [n, [ofTrial, ofJoints]] = [trial.joints.length, trial.columns];
  const curves = columns(trial.curves, ofTrial.length + ofJoints.length * n);
  for (const name of ofTrial) trial[name] = curves.shift();
  for (const name of ofJoints) trial[name] = curves.splice(0, n);
  for (const name of ["error", "errorByEncoders"]) trial[name] = trial[name].map((metres) => 1000 * metres);
  const paths = columns(trial.paths, 9);
  Object.assign(trial, { toolPath: paths.slice(0, 3), ballPath: paths.slice(3, 6), goalPath: paths.slice(6) });
  for (const event of Object.values(trial.events)) [event.times] = columns(event.times, 1);
}

const hidden = new Set();
const visible = (list) => list.filter((trial) => !hidden.has(trial.index));

// Each series that has something to show, with those of its trials that are in `list` and visible.
function shownSeries(list) {
  const wanted = new Set(visible(list));
  const all = series.map((line) => ({ ...trials[line.members[0]], name: line.name, members: line.members.map((i) => trials[i]).filter((trial) => wanted.has(trial)) }));
  return all.filter(({ members }) => members.length);
}
