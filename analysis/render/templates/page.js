// Plots are drawn as they approach the viewport, so that a page with hundreds of them loads quickly.
const template = JSON.parse(document.getElementById("plot-template").textContent);
const config = { responsive: true, displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]] };
const plots = document.querySelectorAll(".plot");
const nearViewport = new Set();
const highlightedArms = new Set();

async function drawPlot(plot) {
  const highlighted = JSON.stringify([...highlightedArms]);
  if (plot.drawnFor === highlighted) return;
  plot.drawnFor = highlighted;
  const { data, layout } = JSON.parse(plot.nextElementSibling.textContent);
  for (const trace of data) {
    if (highlightedArms.size && trace.meta && !highlightedArms.has(trace.meta)) {
      Object.assign(trace, { opacity: 0.1, hoverinfo: "skip", hovertemplate: null });
    }
  }
  await Plotly.react(plot, data, { ...layout, template, uirevision: true }, config);
  for (const axis of ["x", "y"]) await wrapAxisTitle(plot, axis);
  plot.classList.add("drawn");
}

// Plotly centers a title on the plotting area, which long tick labels shrink, and clips whatever sticks out.
async function wrapAxisTitle(plot, axis) {
  const title = plot.querySelector(`.${axis}title`)?.getBoundingClientRect();
  if (!title?.width) return;
  const frame = plot.getBoundingClientRect();
  const [start, end] = axis === "x" ? ["left", "right"] : ["top", "bottom"];
  const overflow = Math.max(frame[start] - title[start], title[end] - frame[end]);
  if (overflow <= 0) return;
  const text = plot.layout[`${axis}axis`].title.text;
  const lineLength = Math.max(1, Math.floor(text.length * (0.9 - (2 * overflow) / (title[end] - title[start]))));
  const lines = text.match(new RegExp(`\\S.{0,${lineLength - 1}}(?= |$)|\\S+`, "g"));
  await Plotly.relayout(plot, { [`${axis}axis.title.text`]: lines.join("<br>") });
}

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) nearViewport[isIntersecting ? "add" : "delete"](target);
    nearViewport.forEach(drawPlot);
  },
  { rootMargin: "400px" },
);
if (location.search !== "?figures") plots.forEach((plot) => observer.observe(plot));
addEventListener("beforeprint", () => plots.forEach((plot) => plot.checkVisibility() && drawPlot(plot)));

// For figure_export.py, which prints each figure or panel by itself.
const figures = new Map([...document.querySelectorAll("[data-stem]")].map((figure) => [figure.dataset.stem, figure]));

async function showAlone(figure, className) {
  document.body.querySelectorAll(".drawn").forEach((plot) => Plotly.purge(plot));
  document.body.className = className;
  document.body.replaceChildren(figure);
  await Promise.all([...figure.querySelectorAll(".plot")].map(drawPlot));
  await Promise.all([...figure.querySelectorAll("img")].map((image) => image.decode()));
  const { width, height } = figure.getBoundingClientRect();
  return [Math.ceil(width), Math.ceil(height) + 1]; // Rounding must not spill onto a second page.
}

function showFigure(stem) {
  return showAlone(figures.get(stem), "alone");
}

function listPanels(stem) {
  return [...figures.get(stem).querySelectorAll(".panel")].map((panel) => ({
    title: panel.querySelector("h4").textContent,
    plot: JSON.parse(panel.querySelector("script").textContent),
  }));
}

// Shows one panel with `plot` in place of its own, under a legend of the arms that it draws.
function showPanel([stem, index, plot]) {
  const figure = figures.get(stem).cloneNode(true);
  const panel = figure.querySelectorAll(".panel")[index];
  panel.className = "panel";
  panel.querySelector("script").textContent = JSON.stringify(plot);
  panel.querySelector(".plot").style = `width: ${plot.layout.width}px; height: ${plot.layout.height}px`;
  const legend = figure.querySelector(".legend");
  for (const button of figure.querySelectorAll("[data-arm]")) {
    const hasNamedRows = plot.layout.yaxis.ticktext !== undefined;
    if (hasNamedRows || !plot.data.some((trace) => trace.meta === button.dataset.arm)) button.remove();
  }
  figure.replaceChildren(panel, legend ?? "");
  return showAlone(figure, "alone single");
}

document.addEventListener("click", (event) => {
  const arm = event.target.closest("[data-arm]")?.dataset.arm;
  if (arm === undefined) return;
  if (!highlightedArms.delete(arm)) highlightedArms.add(arm);
  for (const button of document.querySelectorAll("[data-arm]")) {
    button.setAttribute("aria-pressed", highlightedArms.has(button.dataset.arm));
  }
  nearViewport.forEach(drawPlot);
});
