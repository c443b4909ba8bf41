// The choice for each node: filtered, sorted, and shown a page at a time.

const PAGE_ROWS = 50;

const rangeText = (value) => (value === 0 ? ABSENT : magnitude(value));
const COLUMNS = [
  { title: "#", key: "position", width: "6%", describe: (position) => grouped(position + 1) },
  { title: "Tensor", key: "tensor", width: "auto", className: "name" },
  { title: "Operator", key: "op", width: "13%" },
  { title: "Format", key: "format", width: "9%" },
  { title: "Why kept wide", key: "reason", width: "20%", className: "wraps" },
  { title: "Smallest", key: "smallest", width: "8%", describe: rangeText },
  { title: "Largest", key: "largest", width: "8%", describe: rangeText },
  { title: "Error", key: "error", width: "8%", describe: percent },
  { title: "Share", key: "share", width: "7%", describe: share },
];

class NodeTable {
  constructor(nodes) {
    Object.assign(this, { nodes, sortedBy: COLUMNS[0], descending: false, selected: null });
    this.searchTexts = nodes.map(({ tensor, name, module, op, format, reason, rank, cause }) =>
      [tensor, name, module || NO_MODULE, op, format, reason, rank ? CAUSE_NAMES[cause] : ""]
        .join("\n")
        .toLowerCase(),
    );
    for (const format of [...new Set(nodes.map((node) => node.format))].sort()) {
      byId("format-filter").append(element("option", "", format));
    }
    const hasReasons = nodes.some((node) => node.reason);
    this.columns = COLUMNS.filter(({ key }) => key !== "reason" || hasReasons);
    this.headers = this.columns.map((column) => this.header(column));
    byId("node-columns").append(...this.headers);
    byId("search").addEventListener("input", () => this.arrange());
    byId("format-filter").addEventListener("change", () => this.arrange());
    byId("previous-page").addEventListener("click", () => this.showPage(this.page - 1));
    byId("next-page").addEventListener("click", () => this.showPage(this.page + 1));
    this.arrange();
  }

  header(column) {
    const button = element("button", "", column.title);
    button.addEventListener("click", () => {
      const isMeasure = Boolean(column.describe) && column.key !== "position";
      this.descending = this.sortedBy === column ? !this.descending : isMeasure;
      this.sortedBy = column;
      this.arrange();
    });
    const header = element("th", column.describe ? "number" : "", [button]);
    header.style.width = column.width;
    return header;
  }

  row(node) {
    const cells = this.columns.map(({ key, describe, className = "" }) =>
      describe ? element("td", "number", describe(node[key])) : clipped("td", className, node[key]),
    );
    if (node.name) cells[1].title += `\nNode: ${printable(node.name)}`;
    if (node.detail) cells.at(-1).title = printable(node.detail);
    const row = element("tr", node.rank ? "blamed" : "", cells);
    row.classList.toggle("selected", node === this.selected);
    return row;
  }

  arrange() {
    const wanted = byId("search").value.trim().toLowerCase();
    const format = byId("format-filter").value;
    this.rows = this.nodes
      .filter((node) => !format || node.format === format)
      .filter((node) => this.searchTexts[node.position].includes(wanted));
    // Empty cells go last in either direction.
    const { key } = this.sortedBy;
    const isEmpty = (node) => node[key] === undefined || node[key] === "";
    const sign = this.descending ? -1 : 1;
    this.rows.sort((a, b) => compare(isEmpty(a), isEmpty(b)) || sign * compare(a[key], b[key]));

    for (const header of this.headers) header.removeAttribute("aria-sort");
    const order = this.descending ? "descending" : "ascending";
    this.headers[this.columns.indexOf(this.sortedBy)].setAttribute("aria-sort", order);
    const matching = this.rows.length < this.nodes.length ? `${grouped(this.rows.length)} of ` : "";
    byId("node-count").textContent = matching + counted(this.nodes.length, "node");
    this.showPage(0);
  }

  showPage(page) {
    this.page = page;
    const pages = Math.ceil(this.rows.length / PAGE_ROWS);
    const shown = this.rows.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS);
    byId("node-rows").replaceChildren(...shown.map((node) => this.row(node)));
    byId("pages").hidden = pages <= 1;
    byId("page-number").textContent = `Page ${page + 1} of ${grouped(pages)}`;
    byId("previous-page").disabled = page === 0;
    byId("next-page").disabled = page + 1 >= pages;
  }

  filterBy(text) {
    byId("search").value = text;
    byId("format-filter").value = "";
    this.arrange();
    byId("nodes").scrollIntoView();
  }

  reveal(node) {
    this.selected = node;
    if (!this.rows.includes(node)) {
      byId("search").value = byId("format-filter").value = "";
      this.arrange();
    }
    this.showPage(Math.floor(this.rows.indexOf(node) / PAGE_ROWS));
    byId("node-rows").querySelector(".selected").scrollIntoView({ block: "center" });
  }
}
