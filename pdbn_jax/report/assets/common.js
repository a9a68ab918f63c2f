// The data, and the reader's choices. Names reach the page only as text, never as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const edges = data.edges.map(([source, target, label, probability, learnt], id) => (
  { id, source, target, look: data.looks[label], probability, learnt: Boolean(learnt) }
));
const ARROWS = { triangle: "─▶", tee: "─┫", chevron: "─❯", square: "─■", diamond: "─◆", circle: "─●" };
const choice = { least: 0, others: false, species: null };

function choose(change) {
  Object.assign(choice, change);
  document.dispatchEvent(new Event("choice"));
}

function onChoice(show) {
  document.addEventListener("choice", show);
  show();
}

const offered = (edge) => edge.learnt || choice.others;
const likely = (edge) => (edge.probability ?? 1) >= choice.least;
const touches = (edge) => choice.species === null || edge.source === choice.species || edge.target === choice.species;
const chosenEdges = () => edges.filter((edge) => offered(edge) && likely(edge) && touches(edge));

const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const imposedPairs = new Set(data.imposed.map(String));
const isImposed = (edge) => imposedPairs.has(`${edge.source},${edge.target}`);
const chance = (edge) => (isImposed(edge) ? "imposed" : edge.probability?.toFixed(2) ?? "–");
const sentence = (edge) => `${data.species[edge.source]} ${edge.look.name} ${data.species[edge.target]} (${chance(edge)})`;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function arrow(look) {
  const mark = element("b", ARROWS[look.cytoscape] ?? "─▷");
  mark.style.color = look.colour;
  return element("span", mark, " ", look.name);
}

function swatch(colour, name) {
  const mark = Object.assign(element("b"), { className: "swatch" });
  mark.style.background = colour;
  return element("span", mark, name);
}
