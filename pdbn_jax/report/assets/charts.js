// The matrix, the raster and the convergence trace, on canvases.
const INK = "#1f2933";
const FONT = "11px system-ui, sans-serif";
const REDACTED_COLOUR = "#cfe3f3";
const WIDTH = 1000;
const shownNames = data.shown.map((index) => data.species[index]);

function pen(canvas, width, height) {
  const scale = Math.max(2, devicePixelRatio);
  Object.assign(canvas, { width: width * scale, height: height * scale }).style.width = `${width}px`;
  const context = canvas.getContext("2d");
  context.scale(scale, scale);
  return Object.assign(context, { font: FONT, textBaseline: "middle", fillStyle: INK });
}

// A labelled grid. `cell(row, column)` gives its colour, opacity, mark and description, or nothing.
function grid(canvas, rows, columns, widest, cell) {
  const ruler = pen(canvas, 1, 1);
  const room = (names) => 8 + Math.min(190, Math.max(...names.map((name) => ruler.measureText(name).width)));
  const [left, top] = [room(rows), room(columns)];
  const height = rows.length > 30 ? 13 : 24;
  const width = Math.min(widest ?? height, (WIDTH - left) / (widest ? columns.length : 1));
  const context = pen(canvas, left + width * columns.length + 1, top + height * rows.length + 1);
  context.textAlign = "right";
  rows.forEach((name, row) => context.fillText(name, left - 5, top + (row + 0.5) * height, left - 6));
  context.save();
  context.rotate(-Math.PI / 2);
  context.textAlign = "left";
  columns.forEach((name, column) => {
    if (column % Math.ceil(12 / width) === 0) context.fillText(name, 5 - top, left + (column + 0.5) * width, top - 6);
  });
  context.restore();
  context.textAlign = "center";
  const gap = width > 6 ? 1 : 0;
  rows.forEach((_, row) => columns.forEach((_, column) => {
    const { colour, opacity, mark } = cell(row, column) ?? {};
    const box = [left + column * width, top + row * height, width - gap, height - 1];
    Object.assign(context, { fillStyle: "#f5f7f9", globalAlpha: 1 }).fillRect(...box);
    if (colour) Object.assign(context, { fillStyle: colour, globalAlpha: opacity }).fillRect(...box);
    Object.assign(context, { fillStyle: opacity > 0.6 ? "white" : INK, globalAlpha: 1 });
    if (mark) context.fillText(mark, box[0] + box[2] / 2, box[1] + box[3] / 2 + 0.5);
  }));
  canvas.onmousemove = ({ offsetX, offsetY }) => {
    const [row, column] = [Math.floor((offsetY - top) / height), Math.floor((offsetX - left) / width)];
    canvas.title = (row in rows && column in columns && cell(row, column)?.text) || "";
  };
}

function showMatrix() {
  if (!data.hasProbabilities) {
    byId("matrix").hidden = true;
    byId("matrix-legend").append("This fit was stopped before it had edge probabilities.");
    return;
  }
  const mark = ({ name }) => ({ helps: "+", harms: "−" })[name] ?? [...name][0];
  const byPair = new Map(edges.map((edge) => [`${edge.source} ${edge.target}`, edge]));
  byId("matrix-legend").append(...data.looks.map((look) => swatch(look.colour, `${look.name} (${mark(look)})`)));
  grid(byId("matrix"), shownNames, shownNames, null, (row, column) => {
    const edge = byPair.get(`${data.shown[row]} ${data.shown[column]}`);
    return edge && {
      colour: edge.look.colour, opacity: edge.probability, text: sentence(edge),
      mark: edge.probability >= 0.2 && mark(edge.look),
    };
  });
}

const percents = atob(data.raster.percent);

function showRaster() {
  const { times, unobserved, redactedByte } = data.raster;
  const layer = byId("site").selectedIndex;
  grid(byId("raster"), shownNames, times, 40, (row, time) => {
    const percent = percents.charCodeAt((layer * times.length + time) * shownNames.length + row);
    const place = `${shownNames[row]}, ${times[time]}`;
    if (percent === redactedByte) return { colour: REDACTED_COLOUR, opacity: 1, text: `${place}: one site, omitted` };
    if (percent > 100) return { colour: unobserved, opacity: 1, text: `${place}: unobserved` };
    const state = layer ? (percent ? "present" : "absent") : `${percent}% of sites`;
    return { colour: INK, opacity: percent / 100, text: `${place}: ${state}` };
  });
}

function showTrace() {
  const { title, lines } = data.trace;
  if (lines[0].length < 3) return;
  const [low, high] = [Math.min(...lines.flat()), Math.max(...lines.flat())];
  const [left, top, width, height] = [80, 36, 600, 150];
  byId("trace").hidden = false;
  const context = pen(byId("trace"), left + width + 10, top + height + 10);
  context.fillText(title, left, top - 12);
  context.textAlign = "right";
  context.fillText(high.toFixed(2), left - 6, top);
  context.fillText(low.toFixed(2), left - 6, top + height);
  Object.assign(context, { strokeStyle: "#d9dee3" }).strokeRect(left, top, width, height);
  lines.forEach((line, number) => {
    context.strokeStyle = ["#0072B2", "#E69F00", "#009E73", "#CC79A7"][number % 4];
    context.beginPath();
    line.forEach((value, step) => (
      context.lineTo(left + width * step / (line.length - 1), top + height * (high - value) / (high - low || 1))
    ));
    context.stroke();
  });
}

byId("site").append(...["All sites", ...data.raster.sites].map((name) => new Option(name)));
byId("site").onchange = showRaster;
byId("raster-note").textContent = data.raster.note;
byId("raster-legend").append(swatch(INK, "present"), swatch("#f5f7f9", "absent"), swatch(data.raster.unobserved, "unobserved"));
if (percents.includes(String.fromCharCode(data.raster.redactedByte))) {
  byId("raster-legend").append(swatch(REDACTED_COLOUR, "omitted: only one site was observed"));
}
if (!data.raster.sites.length) byId("site-controls").style.display = "none";
byId("presence").hidden = ![...percents].some((percent) => percent.charCodeAt(0) <= 100);
showMatrix();
showRaster();
showTrace();
