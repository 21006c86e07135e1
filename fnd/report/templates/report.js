const collator = new Intl.Collator("en", { numeric: true });

function sortTable(header) {
  const body = header.closest("table").tBodies[0];
  const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const cell of header.parentNode.cells) cell.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  body.append(...[...body.rows].sort((...rows) => {
    const [first, second] = rows.map((row) => row.cells[header.cellIndex]);
    if (!header.classList.contains("number")) return direction * collator.compare(first.textContent, second.textContent);
    // Cells without a value sort last in both directions.
    return ("value" in second.dataset) - ("value" in first.dataset)
      || direction * (first.dataset.value - second.dataset.value) || 0;
  }));
}

/** Ignore case, spaces and hyphens, so that "tfidf+svm" matches "TF-IDF + SVM". */
function normalizeName(name) {
  return name.toLowerCase().replace(/[\s-]/g, "");
}

/** Only one row of a group has its note, such as a reduced budget. Move that to the group's first visible row. */
function moveGroupNotes(figure) {
  for (const note of figure.querySelectorAll("[data-group] small")) {
    const source = note.parentNode;
    const target = [...figure.querySelectorAll("tr:not([hidden]) [data-group]")]
      .find((cell) => cell.dataset.group === source.dataset.group) ?? source;
    const [sourceData, targetData] = [source, target].map((cell) => cell.parentNode.cells[0].dataset);
    if ("qualifiers" in sourceData) {
      sourceData.qualifiers = sourceData.qualifiers.replace(` (${note.textContent})`, "");
      targetData.qualifiers = targetData.qualifiers.replace(target.dataset.group, (name) => `${name} (${note.textContent})`);
    }
    target.append(" ", note);
  }
}

/** In the tables that name models, show only the rows that match one of the comma-separated terms of `query`. */
function filterModels(query) {
  const terms = query.split(",").map(normalizeName).filter(Boolean);
  const matchesQuery = (cell) => terms.some((term) => normalizeName(cell.dataset.model).includes(term));
  let matchCount = 0;
  for (const figure of document.querySelectorAll("figure:has([data-model])")) {
    const rows = [...figure.querySelector("tbody").rows];
    for (const row of rows) row.hidden = terms.length > 0 && ![...row.querySelectorAll("[data-model]")].some(matchesQuery);
    moveGroupNotes(figure);
    const visibleCount = rows.filter((row) => !row.hidden).length;
    figure.querySelector(".no-match").hidden = visibleCount > 0;
    matchCount += visibleCount;
  }
  document.querySelector("output").textContent = terms.length ? `${matchCount} ${matchCount === 1 ? "row" : "rows"}` : "";
}

for (const header of document.querySelectorAll("th")) header.addEventListener("click", () => sortTable(header));
for (const button of document.querySelectorAll(".zoom")) {
  button.addEventListener("click", () => { button.ariaPressed = button.closest("figure").classList.toggle("zoomed"); });
}
// A phone shows no scrollbars, so a table could seem to end where it is clipped.
const overflowObserver = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const container = target.closest(".scroll");
    const isClipped = container.scrollWidth > container.clientWidth || container.scrollHeight > container.clientHeight;
    container.parentNode.classList.toggle("clipped", isClipped);
  }
});
for (const element of document.querySelectorAll(".scroll, table")) overflowObserver.observe(element);
document.querySelector("search").hidden = !document.querySelector("[data-model]");
document.querySelector("input").addEventListener("input", (event) => filterModels(event.target.value));

// The contents are open in the sidebar. In the toolbar, they cover the page until a link is followed.
const contents = document.querySelector("details");
const sidebarQuery = matchMedia("screen and (min-width: 75rem)");
const resetContents = () => { contents.open = sidebarQuery.matches; };
sidebarQuery.addEventListener("change", resetContents);
contents.querySelector("ul").addEventListener("click", resetContents);
resetContents();
