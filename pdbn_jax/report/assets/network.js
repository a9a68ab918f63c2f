// The interactive network, and its controls.
const MOST_DRAWN = 150; // edges; more are slow to lay out, and cannot be read
const MOST_ON_RING = 60; // species
const MOST_SUGGESTED = 30;

const graph = cytoscape({
  container: byId("network"),
  maxZoom: 2.5,
  autounselectify: true,
  style: [
    { selector: "node", style: {
      label: "data(name)", width: 14, height: 14, "background-color": "#52606d", color: "#1f2933", "font-size": 13,
      "text-outline-color": "white", "text-outline-width": 2, "text-margin-y": -2,
    } },
    { selector: "edge", style: {
      "curve-style": "bezier", "control-point-step-size": 22, width: "data(width)", "line-style": "data(line)",
      "line-color": "data(colour)", "target-arrow-color": "data(colour)", "target-arrow-shape": "data(head)",
      "target-distance-from-node": 7, "arrow-scale": 1.3,
    } },
    { selector: ".right", style: { "text-halign": "right", "text-valign": "center", "text-margin-x": 5 } },
    { selector: ".left", style: { "text-halign": "left", "text-valign": "center", "text-margin-x": -5 } },
    { selector: ".faded", style: { opacity: 0.15 } },
    { selector: ".hidden", style: { display: "none" } },
    { selector: ".chosen", style: { width: 22, height: 22, "background-color": "#1f2933", "font-weight": "bold" } },
  ],
});
let laidOut = null;

// The most probable edges or, if some of the chosen species' edges are not among them, its own.
function drawable() {
  const all = edges.filter(offered);
  const whole = all.slice(0, MOST_DRAWN);
  const own = all.filter(touches).slice(0, MOST_DRAWN);
  return own.every((edge) => whole.includes(edge)) ? whole : own;
}

function layOut(drawn) {
  const key = drawn.map((edge) => edge.id).join();
  if (key === laidOut) return;
  laidOut = key;
  const species = [...new Set(drawn.flatMap((edge) => [edge.source, edge.target]))];
  graph.elements().remove();
  graph.add(species.map((index) => ({ data: { id: `n${index}`, index, name: data.species[index] } })));
  graph.add(drawn.map(({ id, source, target, look, probability, learnt }) => ({ data: {
    id: `e${id}`, source: `n${source}`, target: `n${target}`, colour: look.colour, head: look.cytoscape,
    width: 0.8 + 1.7 * (probability ?? 0.5), line: learnt ? "solid" : "dashed",
  } })));
  if (species.length <= MOST_ON_RING) ring();
  else {
    graph.layout({ name: "circle" }).run();
    graph.layout({ name: "cose", animate: false, numIter: 400, nodeDimensionsIncludeLabels: true }).run();
  }
  graph.fit(undefined, 20);
  if (graph.zoom() > 1.2) graph.zoom(1.2).center();
}

// Down the right side and up the left, a line apart, so that no name hides another. Neighbours lie side by side.
function ring() {
  const order = new Set();
  const visit = (node) => {
    if (!order.has(node) && order.add(node)) node.neighborhood("node").forEach(visit);
  };
  graph.nodes().forEach(visit);
  const rows = Math.ceil(order.size / 2);
  const radius = Math.min(250, 90 + 25 * rows);
  [...order].forEach((node, place) => {
    const side = place < rows ? 1 : -1;
    const y = side * (2 * (place % rows + 0.5) / rows - 1);
    node.position({ x: side * radius * Math.sqrt(1 - y * y), y: radius * y }).addClass(side > 0 ? "right" : "left");
  });
  // Edges bend inwards, clear of the species between their ends, and by more one way round, so that a pair's two part.
  graph.edges().forEach((line) => {
    const [start, end] = [line.source().position(), line.target().position()];
    const bend = start.x * end.y > start.y * end.x ? 45 : -85;
    line.style({ "curve-style": "unbundled-bezier", "control-point-distances": bend, "control-point-weights": 0.5 });
  });
}

function showNetwork() {
  const drawn = drawable();
  layOut(drawn);
  graph.batch(() => {
    graph.elements().removeClass("hidden chosen").addClass("faded");
    for (const edge of drawn) {
      const line = graph.getElementById(`e${edge.id}`);
      if (!likely(edge)) line.addClass("hidden");
      else if (touches(edge)) line.union(line.connectedNodes()).removeClass("faded");
    }
    graph.getElementById(`n${choice.species}`).removeClass("faded").addClass("chosen");
  });
  const [visible, all] = [drawn, edges.filter(offered)].map((list) => list.filter(likely).length);
  byId("drawn").textContent = (
    `${counted(visible, "edge")} drawn${visible < all ? ` of ${all.toLocaleString("en")}; search for a species to see its own` : ""}. `
    + "Thicker edges are likelier. Species with no edge are not drawn."
  );
}

function showNeighbours() {
  const own = chosenEdges();
  if (choice.species === null) {
    const hint = "Click a species to see its neighbours. Drag to move, and scroll to zoom.";
    byId("neighbours").replaceChildren(element("p", own.length ? hint : "There are no edges to show."));
    return;
  }
  const list = element("ul", ...own.map((edge) => element("li", sentence(edge))));
  const all = Object.assign(element("button", "Show all"), { onclick: () => pick(null) });
  const title = element("p", element("b", data.species[choice.species]));
  byId("neighbours").replaceChildren(title, own.length ? list : element("p", "It has no edges here."), all);
}

function pick(species) {
  byId("search").value = data.species[species] ?? "";
  choose({ species });
}

function search(text) {
  const wanted = text.trim().toLowerCase();
  const found = wanted ? data.species.filter((name) => name.toLowerCase().includes(wanted)) : [];
  byId("names").replaceChildren(...found.slice(0, MOST_SUGGESTED).map((name) => new Option(name)));
  const name = found.includes(text) ? text : found.find((name) => name.toLowerCase() === wanted) ?? found[0];
  choose({ species: name === undefined ? null : data.species.indexOf(name) });
  if (wanted && !found.length) byId("neighbours").replaceChildren(element("p", `No species is named “${text}”.`));
}

graph.on("tap", ({ target }) => pick(target !== graph && target.isNode() ? target.data("index") : null));
byId("search").oninput = ({ target }) => search(target.value);
byId("others").onchange = ({ target }) => choose({ others: target.checked });
byId("slider").oninput = ({ target }) => {
  byId("least").textContent = target.valueAsNumber.toFixed(2);
  choose({ least: target.valueAsNumber });
};
byId("slider").disabled = !data.hasProbabilities;
byId("others").disabled = edges.every((edge) => edge.learnt);
byId("network-legend").append(...data.looks.map(arrow));
// With nothing to draw, the stage shrinks so that it does not push the rest of the page away.
onChoice(() => {
  byId("network").style.height = edges.some(offered) ? "" : "90px";
  graph.resize();
});
onChoice(showNetwork);
onChoice(showNeighbours);
