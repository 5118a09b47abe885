// Plots of what came of the trials: landings, a sweep's results, and the time that ticks took.

const thrown = trials.filter((trial) => trial.landing);

function landings() {
  const offset = ({ landing, target }) => [0, 1].map((i) => 1000 * (landing[i] - (target?.[i] ?? 0)));
  const miss = (trial) => `${digits(Math.hypot(...offset(trial)), 3)} mm`;
  const lines = shownSeries(thrown).map(({ name, colour, symbol, members }) => ({
    name: plain(name),
    mode: thrown.length <= COLOURS.length ? "markers+text" : "markers",
    x: members.map((trial) => offset(trial)[0]),
    y: members.map((trial) => offset(trial)[1]),
    text: members.map(miss),
    textposition: members.map(({ index }) => ["top right", "bottom left", "top left", "bottom right"][index % 4]),
    textfont: { color: colour, size: 12 },
    customdata: members.map((trial) => `${plain(trial.name)} landed at ${trial.landing.map((value) => value.toFixed(4)).join(", ")} m`),
    hovertemplate: "%{customdata}, %{text} off<extra></extra>",
    marker: { color: colour, symbol, size: 11 },
  }));
  const radii = [...new Set(thrown.map(({ tolerance }) => 1000 * tolerance))];
  const shapes = radii.map((r) => ({ type: "circle", x0: -r, y0: -r, x1: r, y1: r, layer: "below", line: { color: css("--good"), width: 1.5 } }));
  const most = 1.2 * extent([...radii, ...visible(thrown).flatMap(offset).map(Math.abs)])[1];
  const side = (name) => axis({ title: { text: `${name} from the target, mm` }, range: [-most, most], zeroline: true, zerolinecolor: css("--soft") });
  return { data: lines, layout: { height: Math.min(520, innerWidth), shapes, xaxis: side("x"), yaxis: { ...side("y"), scaleanchor: "x" } } };
}

// One line for each combination of the other settings, through the means of the trials that completed.
function sweep() {
  const [key, column] = [$("setting").value, Number($("measure").value)];
  const kinds = (keys) => new Set(trials.map(({ index }) => JSON.stringify(keys.map((each) => data.varied[each][index])))).size;
  const others = Object.keys(data.varied).reduce((kept, other) => (kinds([key, ...kept, other]) > kinds([key, ...kept]) ? [...kept, other] : kept), []);
  const values = data.varied[key];
  const xOf = values.every(Number.isFinite) ? (index) => values[index] : (index) => plain(String(values[index]));
  const yOf = (index) => (data.trials[index].values[column] ?? NaN) * data.measures[column].scale;
  const completed = (index) => !["stopped", "incomplete"].includes(data.trials[index].status);
  const groups = Map.groupBy(visible(trials).map(({ index }) => index), (index) => others.map((other) => `${other.split(".").at(-1)}=${data.varied[other][index]}`).join(" "));
  const lines = [...groups].slice(0, 84).flatMap(([name, members], i) => {
    const { colour, symbol } = lookOf(i);
    const counted = [...Map.groupBy(members.filter((index) => completed(index) && Number.isFinite(yOf(index))), xOf)].sort(([a], [b]) => a - b);
    const means = counted.map(([, same]) => same.reduce((sum, index) => sum + yOf(index), 0) / same.length);
    const points = {
      mode: "markers", name: plain(name || "trials"), x: members.map(xOf), y: members.map(yOf),
      marker: { color: colour, size: 8, symbol: members.map((index) => (completed(index) ? symbol : "x-open")) },
      text: members.map((index) => `${plain(data.trials[index].name)}, ${data.trials[index].status}`), hovertemplate: "%{text}: %{y:.4g}<extra></extra>",
    };
    const mean = { mode: "lines", x: counted.map(([x]) => x), y: means, line: { color: colour, width: 1.5 }, showlegend: false, hoverinfo: "skip" };
    return values.every(Number.isFinite) ? [mean, points] : [points];
  });
  const { label, unit } = data.measures[column];
  const xaxis = axis({ title: { text: plain(key) }, type: values.every(Number.isFinite) ? "linear" : "category", automargin: true });
  const legend = { orientation: "h", y: 1, yanchor: "bottom", maxheight: 0.25 };
  return { data: lines, layout: { height: 420, showlegend: groups.size > 1, legend, xaxis, yaxis: axis({ title: { text: `${label}${unit && `, ${unit}`}` }, rangemode: "tozero" }) } };
}

function tickTimes() {
  const lines = shownSeries(drawn.filter((trial) => trial.counts.length)).map(({ name, colour, members }) => {
    const y = data.bins.map((_, bin) => members.reduce((sum, trial) => sum + (trial.counts[bin - trial.firstBin] ?? 0), 0));
    const bins = y.map((_, bin) => bin).slice(Math.max(0, y.findIndex(Boolean) - 1), y.findLastIndex(Boolean) + 2);
    return {
      name: plain(name),
      x: bins.map((bin) => data.bins[bin]),
      y: bins.map((bin) => y[bin] || 0.5), // a log axis has no zero: empty bins lie below its range
      customdata: bins.map((bin) => y[bin]),
      mode: "lines",
      line: { shape: "hv", color: colour, width: 1.4 },
      fill: series.length <= COLOURS.length ? "tozeroy" : "none",
      fillcolor: `${colour}22`,
      hovertemplate: `%{customdata} ticks from %{x:.3~r} µs<br>${plain(name)}<extra></extra>`,
    };
  });
  const most = extent(lines.flatMap(({ y }) => y), [1, 1])[1];
  const tickvals = data.bins.filter((_, bin) => bin % 20 === 0).flatMap((decade) => [decade, 2 * decade, 5 * decade]);
  const xaxis = axis({ type: "log", title: { text: "µs" }, tickvals, tickformat: ",~r" });
  return { data: lines, layout: { height: 260, xaxis, yaxis: axis({ type: "log", title: { text: "ticks" }, dtick: 1, range: [-0.2, Math.log10(most) + 0.2] }) } };
}

function buildResults() {
  const rank = (key) => new Set(data.varied[key]).size + 1e6 * data.varied[key].every(Number.isFinite);
  $("setting").append(...Object.keys(data.varied).sort((a, b) => rank(b) - rank(a)).map((key) => new Option(key, key)));
  $("measure").append(...data.measures.map(({ label }, column) => new Option(label, column)));
  const isSweep = Object.values(data.varied).some((values) => trials.length > (values.every(Number.isFinite) ? 2 : 3));
  const cards = [
    ["landings", "Landings", landings, thrown.length],
    ["sweep", "Results", sweep, isSweep && data.measures.length],
    ["ticks", "Tick time", tickTimes, drawn.some((trial) => trial.counts.length)],
  ];
  for (const [id, , , wanted] of cards) $(id).hidden = !wanted;
  return cards.filter(([, , , wanted]) => wanted).map(([id, title, make]) => new Figure($(id), title, make, { interactive: true }));
}
