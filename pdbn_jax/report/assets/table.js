// The sortable table of edges.
const PAGE_ROWS = 200;
const COLUMNS = [
  { title: "Source", key: (edge) => data.species[edge.source] },
  { title: "Effect", key: (edge) => edge.look.name, cell: (edge) => arrow(edge.look) },
  { title: "Target", key: (edge) => data.species[edge.target] },
  { title: "Probability", key: (edge) => edge.probability ?? 0, cell: chance },
  { title: "In the learnt network", key: (edge) => (edge.learnt ? "yes" : "no") },
];
const collator = new Intl.Collator("en", { numeric: true });
const listing = { column: COLUMNS[3], direction: -1, rows: PAGE_ROWS };

function showTable() {
  const { column: { key }, direction } = listing;
  const compare = (a, b) => (typeof a === "number" ? a - b : collator.compare(a, b));
  const rows = chosenEdges().sort((a, b) => direction * compare(key(a), key(b)));
  const row = (edge) => element("tr", ...COLUMNS.map((column) => element("td", (column.cell ?? column.key)(edge))));
  byId("edges").tBodies[0].replaceChildren(...rows.slice(0, listing.rows).map(row));
  byId("more").hidden = rows.length <= listing.rows;
  byId("listed").textContent = `${byId("more").hidden ? "" : `The first ${listing.rows} of `}${counted(rows.length, "edge")}.`;
  for (const column of COLUMNS) {
    column.heading.ariaSort = column !== listing.column ? "none" : direction > 0 ? "ascending" : "descending";
  }
}

for (const column of COLUMNS) {
  column.heading = element("th", element("button", column.title));
  column.heading.onclick = () => {
    Object.assign(listing, { column, direction: column === listing.column ? -listing.direction : 1 });
    showTable();
  };
  byId("edges").tHead.rows[0].append(column.heading);
}
byId("more").onclick = () => {
  listing.rows += PAGE_ROWS;
  showTable();
};
onChoice(showTable);
