// The user's modules as a tree, with each one's error and its time before and after.

const FIRST_MODULE_ROWS = 20;
const NO_MODULE = "(outside any module)";

const newModule = (path) => ({
  path, children: new Map(), nodes: 0, narrow: 0, share: 0, before: 0, after: 0, isOpen: false,
});

// A model whose exporter names no modules is grouped by operator.
function moduleTree(nodes, hasModules) {
  const root = newModule("");
  for (const node of nodes) {
    // An index stays with its list: "layer.3".
    const parts = hasModules ? node.module.split(/\.(?!\d+(?:\.|$))/).filter(Boolean) : [node.op];
    const owners = [root];
    for (const part of parts.length ? parts : [NO_MODULE]) {
      const parent = owners.at(-1);
      const path = parent.path ? `${parent.path}.${part}` : part;
      if (!parent.children.has(part)) parent.children.set(part, newModule(path));
      owners.push(parent.children.get(part));
    }
    for (const owner of owners) {
      owner.nodes += 1;
      owner.narrow += Number(computesNarrow(node) || node.format.endsWith("weights"));
      owner.share += node.share;
      owner.before += node.seconds_before;
      owner.after += node.seconds_after;
    }
  }
  return root;
}

// A module that holds nothing but one other is shown as that one.
function shownChildren(module) {
  return [...module.children.values()].map((child) => {
    for (let [only] = child.children.values(); only?.nodes === child.nodes; ) {
      child = only;
      [only] = child.children.values();
    }
    return child;
  });
}

// Opens whole levels for as long as they fit on a screen.
function openFirstLevels(root) {
  let level = shownChildren(root);
  for (let rows = level.length; level.length > 0; ) {
    const below = level.flatMap(shownChildren);
    rows += below.length;
    if (rows > FIRST_MODULE_ROWS) return;
    for (const module of level) module.isOpen = true;
    level = below;
  }
}

function timeCell(seconds, longest, className) {
  return element("td", "", [
    element("div", "timed", [bar(seconds / longest, className), element("span", "number", duration(seconds))]),
  ]);
}

function showModules(report, onSelect) {
  const hasModules = report.nodes.some((node) => node.module);
  const root = moduleTree(report.nodes, hasModules);
  const longest = Math.max(root.before, root.after, Number.MIN_VALUE);
  const row = (module, depth) => {
    const isParent = module.children.size > 0;
    const name = clipped(isParent ? "button" : "span", "name", module.path);
    name.style.paddingLeft = `${16 * depth}px`;
    if (isParent) name.setAttribute("aria-expanded", String(module.isOpen));
    const count = element("button", "link", `${grouped(module.narrow)} of ${grouped(module.nodes)}`);
    count.addEventListener("click", () => onSelect(module.path));
    const made = element("tr", "", [
      element("td", "", [name]),
      element("td", "number", [count]),
      element("td", "number", share(module.share)),
      timeCell(module.before, longest, "before"),
      timeCell(module.after, longest, "after"),
    ]);
    name.addEventListener("click", () => {
      module.isOpen = !module.isOpen;
      const position = made.sectionRowIndex;
      draw();
      byId("module-rows").rows[position].querySelector(".name").focus();
    });
    return made;
  };
  const rows = (parent, depth) =>
    shownChildren(parent).flatMap((module) => [
      row(module, depth),
      ...(module.isOpen ? rows(module, depth + 1) : []),
    ]);
  const draw = () => byId("module-rows").replaceChildren(...rows(root, 0));

  if (!hasModules) byId("modules-title").textContent = "Operators";
  byId("module-caption").textContent =
    `One run took ${duration(root.before)} before and ${duration(root.after)} after, ` +
    `in ${printable(report.timed_on)}. Fused nodes count towards one of them.`;
  openFirstLevels(root);
  draw();
}
