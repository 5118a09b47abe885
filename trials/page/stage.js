// The arm in 3D. Every shape is convex, so its front faces are painted, far shapes first. That needs no WebGL, and prints.

const canvas = $("stage").querySelector("canvas");
const camera = { azimuth: -1.0, elevation: 0.35, zoom: 1 };
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const minus = (a, b) => [a[0] - b[0], a[1] - b[1], a[2] - b[2]];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const rows = ([x, y, z]) => Array.from(x, (_, i) => [x[i], y[i], z[i]]);

const animated = drawn.filter((trial) => trial.animation);
for (const { animation } of animated) {
  [animation.times, ...animation.poses] = columns(animation.frames, animation.columns);
  for (const shape of animation.shapes) Object.assign(shape, { points: rows(columns(shape.points, 3)), triangles: bytes(shape.triangles) });
}

// A shape's corners in the world at a time.
function placed({ times, poses }, shape, time) {
  if (shape.body === undefined) return shape.points;
  const frame = indexAt(times, time + 1e-6);
  const [x, y, z, w, ...axis] = poses.slice(7 * shape.body, 7 * shape.body + 7).map((column) => column[frame]);
  return shape.points.map((point) => {
    const once = cross(axis, point);
    const twice = cross(axis, once);
    return [x, y, z].map((origin, i) => origin + point[i] + 2 * (w * once[i] + twice[i]));
  });
}

const targetOf = ({ target, animation }) => target && [target[0], target[1], target[2] ?? animation?.floor ?? 0];

// The ball round all that moves, and round the targets.
const bounds = (() => {
  const bodies = animated.flatMap(({ animation: { poses } }) => poses.flatMap((_, i) => (i % 7 ? [] : rows(poses.slice(i, i + 3)))));
  const points = [...bodies, ...drawn.flatMap((trial) => [...rows(trial.toolPath), targetOf(trial) ?? []])];
  const sides = [0, 1, 2].map((i) => extent(points.map((point) => point[i]), i === 2 ? extent(animated.map(({ animation }) => animation.floor)) : undefined));
  return { centre: sides.map(([low, high]) => (low + high) / 2), radius: Math.max(0.05, 0.56 * Math.hypot(...sides.map(([low, high]) => high - low))) };
})();

function shaded(colour, light) {
  const parts = [1, 3, 5].map((i) => Math.round(parseInt(colour.slice(i, i + 2), 16) * light));
  return `rgb(${parts})`;
}

function drawStage() {
  if ($("stage").hidden) return;
  const [width, height, ratio] = [canvas.clientWidth, canvas.clientHeight, Math.max(2, devicePixelRatio)];
  const pen = Object.assign(canvas, { width: width * ratio, height: height * ratio }).getContext("2d");
  const { azimuth, elevation, zoom } = camera;
  const eye = [Math.cos(azimuth) * Math.cos(elevation), Math.sin(azimuth) * Math.cos(elevation), Math.sin(elevation)];
  const right = [-Math.sin(azimuth), Math.cos(azimuth), 0];
  const [up, scale] = [cross(eye, right), (zoom * Math.min(width, height)) / 2 / bounds.radius];
  const seen = (point) => [right, up, eye].map((direction) => scale * dot(minus(point, bounds.centre), direction));
  pen.setTransform(ratio, 0, 0, -ratio, (ratio * width) / 2, (ratio * height) / 2);
  pen.lineJoin = "round";

  const stroke = (points, strokeStyle, lineWidth) => {
    Object.assign(pen, { strokeStyle, lineWidth }).beginPath();
    points.map(seen).forEach(([x, y], i) => (Number.isFinite(x + points[i - 1]?.[0]) ? pen.lineTo(x, y) : pen.moveTo(x, y)));
    pen.stroke();
  };
  const shown = visible(animated);
  const floor = shown[0]?.animation.floor ?? null;
  const step = bounds.radius > 2.5 ? 1 : 0.1;
  const count = Math.min(30, Math.ceil(bounds.radius / step));
  const corner = (i, j) => [i, j].map((k, side) => step * (Math.round(bounds.centre[side] / step) + k)).concat(floor);
  for (let i = -count; floor !== null && i <= count; i++) {
    stroke([corner(i, -count), corner(i, count)], css("--rule"), 1);
    stroke([corner(-count, i), corner(count, i)], css("--rule"), 1);
  }

  // The first trial is solid and has the scene. The others are ghosts.
  const solids = shown.flatMap(({ animation, colour }, layer) =>
    animation.shapes
      .filter(({ role, from, until }) => (!layer || role === "arm" || role === "object") && (from ?? -Infinity) <= now && now < (until ?? Infinity))
      .map((shape) => {
        const points = placed(animation, shape, now).map(seen);
        const paint = { scene: ["#a8b0bd", 0.55], unknown: ["#e0475b", 0.4], object: [layer ? colour : "#ffb02e", 1], arm: [colour, 1] }[shape.role];
        return { points, triangles: shape.triangles, paint, ghost: layer > 0, depth: points.reduce((sum, point) => sum + point[2], 0) / points.length };
      }));
  for (const { points, triangles, paint: [colour, opacity], ghost } of solids.filter(({ depth }) => Number.isFinite(depth)).sort((a, b) => b.ghost - a.ghost || a.depth - b.depth)) {
    Object.assign(pen, { globalAlpha: ghost ? 0.4 / Math.sqrt(shown.length - 1) : opacity, fillStyle: colour, lineWidth: 0.5 }).beginPath();
    for (let i = 0; i < triangles.length; i += 3) {
      const [a, b, c] = [0, 1, 2].map((k) => points[triangles[i + k]]);
      const normal = cross(minus(b, a), minus(c, a));
      if (!(normal[2] > 0)) continue;
      if (!ghost) pen.beginPath();
      pen.moveTo(a[0], a[1]), pen.lineTo(b[0], b[1]), pen.lineTo(c[0], c[1]), pen.closePath();
      if (ghost) continue;
      pen.fillStyle = pen.strokeStyle = shaded(colour, 0.72 + (0.36 * dot(normal, [-0.35, 0.75, 0.56])) / Math.hypot(...normal));
      pen.fill();
      if (opacity === 1) pen.stroke(); // closes the seams
    }
    if (ghost) pen.fill();
  }

  pen.globalAlpha = 0.85;
  for (const trial of visible(drawn).slice(0, 100)) {
    stroke(rows(trial.goalPath), css("--soft"), 1);
    stroke(rows(trial.toolPath), trial.colour, 1.8);
    stroke(rows(trial.ballPath), trial.colour, 0.8);
    const target = targetOf(trial);
    for (const side of target ? [0, 1, 2] : []) stroke([-7, 7].map((way) => target.with(side, target[side] + way / scale)), css("--ink"), 1.2);
  }
}

function buildStage() {
  const turn = (around, upward, nearer = 0) => {
    camera.azimuth += around;
    camera.elevation = Math.min(Math.max(camera.elevation + upward, -1.57), 1.57);
    camera.zoom = Math.min(Math.max(camera.zoom * 1.2 ** nearer, 0.2), 50);
    drawStage();
  };
  canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
  canvas.onpointermove = (event) => event.buttons && turn(-0.01 * event.movementX, 0.01 * event.movementY);
  canvas.onwheel = (event) => event.ctrlKey && (event.preventDefault(), turn(0, 0, -Math.sign(event.deltaY)));
  canvas.onkeydown = (event) => {
    const change = { ArrowLeft: [0.1, 0], ArrowRight: [-0.1, 0], ArrowUp: [0, -0.1], ArrowDown: [0, 0.1], "+": [0, 0, 1], "-": [0, 0, -1] }[event.key];
    if (change) event.preventDefault(), turn(...change);
  };
  const some = animated.length < drawn.length ? `${animated.length} of the trials; ` : "";
  const ghosts = animated.length > 1 ? "the first is solid; " : "";
  $("stage-hint").append(`${some}${ghosts}the grid is ${bounds.radius > 2.5 ? "1 m" : "10 cm"}`, element("span", { className: "on-screen" }, "; drag to turn, Ctrl and wheel to zoom"));
}
