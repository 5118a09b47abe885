// The text: what the trials were for, their figures, and what differs between them.

const switches = [];
const isOff = (line) => line.members.every((member) => hidden.has(member));

function asSwitch(node, line) {
  switches.push([node, line]);
  node.onclick = () => {
    const show = isOff(line);
    for (const member of line.members) show ? hidden.delete(member) : hidden.add(member);
    for (const [each, its] of switches) {
      each.classList.toggle("off", isOff(its));
      if (each.matches("button")) each.ariaPressed = !isOff(its);
    }
    redraw();
  };
  return node;
}

function fillTable(id, lines, first, second) {
  $(id).hidden = !lines.length;
  const rows = lines.map((line) => {
    const cells = line.cells.map((text, i) =>
      element("td", { className: line.best.includes(i) ? "best" : "" }, text, element("small", {}, line.intervals[i] && ` ${line.intervals[i]}`)));
    const name = element("td", {}, mark(trials[line.members[0]]), element("span", { className: "name" }, line.name));
    const row = element("tr", {}, name, element("td", { className: line.status }, line.status), ...cells);
    return { node: asSwitch(row, line), keys: [line.name, line.status, ...line.values] };
  });
  const body = element("tbody", {}, ...rows.map((row) => row.node));
  const headings = [{ label: first }, { label: second }, ...data.measures].map(({ label, unit = "", meaning = "" }, column) => {
    const heading = element("th", { title: meaning }, element("button", {}, `${label} `, element("small", {}, unit)));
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

function markCutTables() {
  for (const box of document.querySelectorAll(".scroll")) box.parentElement.classList.toggle("cut", box.scrollWidth > box.clientWidth + 1);
}

function fillList(id, items) {
  $(id).append(...items.map((parts) => element("li", {}, ...parts)));
  $(id).hidden = !items.length;
}

function buildTables() {
  document.title = $("title").textContent = trials.length <= 3 ? trials.map(({ name }) => name).join(" vs ") : `${trials.length} trials`;
  const purposes = [...new Set(trials.map(({ purpose }) => purpose))];
  $("purpose").append(purposes.length > 3 ? `${purposes[0]} The others have ${purposes.length - 1} more arms, goals or plants.` : purposes.join("\n"));
  const told = stops.slice(0, 5);
  fillList("stops", told.map(({ trial, time, reason }) => [mark(trial), element("b", {}, `${trial.name} stopped at ${time.toFixed(3)} s. `), reason]));
  fillList("notes", data.notes.filter((note) => !told.some(({ trial }) => note.startsWith(`${trial.name} is stopped:`))).map((note) => [note]));
  fillTable("groups", data.groups, "settings", "reached");
  fillTable("trials", data.trials, "trial", "outcome");
  $("divergence").append(data.divergence.join("\n"));
  for (const [key, values] of data.settings) {
    const spans = values.map(([value, who]) => element("span", {}, `${value} `, element("small", {}, who && `(${who})`)));
    $("settings").append(element("dt", {}, key), element("dd", {}, ...spans));
  }
  $("differences").hidden = !data.divergence.length && !data.settings.length;
  $("legend").append(...series.map((line) => asSwitch(element("button", { ariaPressed: true }, mark(trials[line.members[0]]), line.name), line)));
}
