// The causes, worst first, and the repairs.

function causeItem(node, onSelect) {
  const tensor = clipped("button", "link name", node.module || node.tensor);
  tensor.addEventListener("click", () => onSelect(node));
  const place = node.module ? node.tensor : node.name === node.tensor ? "" : node.name;
  return element("li", "cause", [
    element("span", "rank", String(node.rank)),
    element("div", "line", [
      element("strong", "", CAUSE_NAMES[node.cause]),
      tensor,
      clipped("span", "quiet origin", place ? `${node.op} \u00b7 ${place}` : node.op),
    ]),
    bar(node.share),
    element("strong", "number", share(node.share)),
    element("p", "", node.detail),
  ]);
}

function showCauses(causes, onSelect) {
  showFirstFew(byId("causes"), byId("more-causes"), causes, (node) => causeItem(node, onSelect));
  if (causes.length === 0) byId("causes").append(element("li", "quiet", "No node stands out."));
}

function repairItem([description, tensors]) {
  const times = tensors.length > 1 ? ` (${grouped(tensors.length)} nodes)` : "";
  return element("li", "", [
    element("p", "", description.charAt(0).toUpperCase() + description.slice(1) + times),
    clipped("div", "quiet name", tensors.join(", ")),
  ]);
}

// One item for each kind, since a repair tends to recur in every layer.
function showRepairs(repairs) {
  const kinds = new Map(repairs.map(({ description }) => [description, []]));
  for (const { description, tensor } of repairs) kinds.get(description).push(tensor);
  byId("repairs-section").hidden = kinds.size === 0;
  showFirstFew(byId("repairs"), byId("more-repairs"), [...kinds], repairItem);
}
