// Builds the page, plays it, and draws it again when something changes.

const hasTime = span[0] < span[1];
$("time").hidden = $("player").hidden = !hasTime;
$("stage").hidden = !animated.length;
buildTables();
buildStage();
if (hasTime) buildTimeline();
const figures = [...buildResults(), ...panels];

const stale = new Set();
async function redraw(which = figures) {
  const running = stale.size > 0;
  for (const figure of which) stale.add(figure);
  markCutTables();
  showCursors();
  drawStage();
  if (running) return;
  document.body.ariaBusy = "true";
  const distance = ({ area }) => Math.abs(area.getBoundingClientRect().top - innerHeight / 2);
  while (stale.size) {
    await new Promise((done) => setTimeout(done)); // lets the browser show what is ready
    const nearest = [...stale].reduce((best, figure) => (distance(figure) < distance(best) ? figure : best));
    nearest.draw();
    stale.delete(nearest);
  }
  document.body.ariaBusy = "false";
}

function setTime(time) {
  $("slider").value = now = time;
  $("clock").value = `${time.toFixed(3)} s`;
  showCursors();
  drawStage();
}

let playing = null;
$("play").onclick = () => {
  const stop = () => (cancelAnimationFrame(playing), (playing = null), ($("play").textContent = "Play"));
  if (playing) return stop();
  if (now >= view[1] || now < view[0]) setTime(view[0]);
  let before = performance.now();
  const frame = () => {
    const clock = performance.now();
    setTime(Math.min(now + ($("pace").value * (clock - before)) / 1000, view[1]));
    [before, playing] = [clock, requestAnimationFrame(frame)];
    if (now >= view[1]) stop();
  };
  $("play").textContent = "Pause";
  frame();
};
Object.assign($("slider"), { min: span[0], max: span[1], oninput: () => setTime(Number($("slider").value)) });

const hints = [
  [true, "a joint's dotted line is its command"],
  [stops.length, "a red line is a stop"],
  [data.apart !== null, "the motions diverge at the grey line"],
  [drawn.some((trial) => trial.reduced), "long trials show each stretch's least and greatest value"],
];
$("time-hint").prepend(hints.filter(([applies]) => applies).map(([, hint]) => hint).join("; "));

let width = innerWidth;
onresize = () => width !== (width = innerWidth) && redraw();
onscroll = () => ($("tip").hidden = true);
$("scale").onchange = $("setting").onchange = $("measure").onchange = matchMedia("(prefers-color-scheme: dark)").onchange = () => redraw();
onbeforeprint = () => {
  document.documentElement.classList.add("paper");
  for (const figure of figures) figure.draw(); // at once: the browser does not wait
  drawStage();
};
onafterprint = () => (document.documentElement.classList.remove("paper"), redraw());
if (hasTime) setTime(stops[0]?.time ?? span[0]);
redraw();
