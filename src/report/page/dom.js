// The page's scripts are joined into one module, in the order that cmake/ReportPage.cmake gives.

const byId = (id) => document.getElementById(id);

// Controls and direction marks in a name could hide or reorder the text around it.
function printable(text) {
  const escape = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, escape);
}

// `content` is a string or a list of elements. Strings reach the page only as textContent, so no
// name can become markup.
function element(tag, className, content = []) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  if (typeof content === "string") made.textContent = printable(content);
  else made.append(...content);
  return made;
}

// For text that may be cut short: hovering shows all of it.
function clipped(tag, className, text) {
  const made = element(tag, `clipped ${className}`, text);
  made.title = made.textContent;
  return made;
}

function bar(fraction, className = "") {
  const fill = element("div", "fill");
  fill.style.width = `${100 * clamp(fraction, 0, 1)}%`;
  return element("div", `bar ${className}`, [fill]);
}

// Shows the first few items, so that the error chart stays on the first screen, and more on demand.
function showFirstFew(list, moreButton, items, render) {
  const [FIRST, STEP] = [3, 25];
  const showMore = (count) => {
    const shown = list.children.length;
    list.append(...items.slice(shown, shown + count).map(render));
    const left = items.length - list.children.length;
    moreButton.hidden = left === 0;
    moreButton.textContent = `Show ${left > STEP ? `${STEP} of ` : ""}${grouped(left)} more`;
  };
  moreButton.addEventListener("click", () => showMore(STEP));
  showMore(FIRST);
}

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

// Subtracting would make NaN of two infinities.
function compare(a, b) {
  return Number(a > b) - Number(a < b);
}
