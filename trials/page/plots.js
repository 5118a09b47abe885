// A plot with a caption, which can be saved by itself.

const axis = (more) => ({ gridcolor: css("--rule"), zeroline: false, linecolor: css("--rule"), ...more });

class Figure {
  // `make` returns plotly's data and layout. A trace with a `name` is in the legend of a saved file.
  constructor(parent, title, make, { note = "", className = "", interactive = false } = {}) {
    Object.assign(this, { title, note, make, interactive, plot: element("div", { className: "plot" }) });
    this.area = element("div", { className: "area" }, this.plot);
    const saver = (format) => element("button", { onclick: () => this.save(format), ariaLabel: `Save ${title} as ${format}` }, format);
    const caption = element("span", {}, ...(interactive ? [] : [element("b", {}, title), " ", element("small", {}, className.includes("wide") ? note : "")]));
    parent.append(element("figure", { className }, element("figcaption", {}, caption, saver("SVG"), saver("PNG")), this.area));
  }

  figure(more = {}) {
    const { data, layout } = this.make();
    const font = { family: "system-ui, sans-serif", size: 11, color: css("--soft") };
    const base = { paper_bgcolor: css("--card"), plot_bgcolor: css("--card"), font, showlegend: false, hovermode: "closest" };
    return { data, layout: { ...base, margin: { l: 55, r: 10, t: 10, b: 45 }, width: this.area.clientWidth, ...layout, ...more } };
  }

  draw() {
    const { data, layout } = this.figure();
    return Plotly.react(this.plot, data, layout, { staticPlot: !this.interactive, displayModeBar: false });
  }

  // On white, 180 mm wide, and as PNG at 300 dots an inch.
  save(format) {
    const [width, height] = [680, 400];
    document.documentElement.classList.add("paper");
    const title = { text: plain(this.title), subtitle: { text: plain(this.note) }, font: { size: 14, color: css("--ink") } };
    const figure = this.figure({ title, width, height, showlegend: true, margin: { l: 60, r: 10, t: 60, b: 50 } });
    document.documentElement.classList.remove("paper");
    const filename = this.title.replace(/[^\p{L}\p{N}]+/gu, "-");
    return Plotly.downloadImage(figure, { format: format.toLowerCase(), width, height, scale: format === "PNG" ? 300 / 96 : 1, filename });
  }
}
