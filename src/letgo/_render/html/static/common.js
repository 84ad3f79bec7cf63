// What all charts need. Names from the report only ever become text nodes.
const root = document.documentElement;
const count = (number) => number.toLocaleString("en-US", { maximumFractionDigits: 3, signDisplay: "negative" });
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const clamp = (number, low, high) => Math.max(low, Math.min(high, number));

function bytes(size) {
  for (const [power, name, digits] of [[40, "TiB", 2], [30, "GiB", 2], [20, "MiB", 1], [10, "KiB", 1]]) {
    if (Math.abs(size) >= 2 ** power) return `${(size / 2 ** power).toFixed(digits)} ${name}`;
  }
  return `${size.toFixed(0)} B`;
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function keyEntry(tint, label, size) {
  const swatch = element("i", "swatch");
  swatch.style.background = `var(--${tint})`;
  return element("li", "", swatch, element("span", "", label), element("b", "", size === undefined ? "" : bytes(size)));
}

// A canvas cannot read a CSS variable, so each is resolved once for the current theme.
const colours = new Map();
function colour(tint) {
  if (!colours.has(tint)) {
    const probe = document.body.appendChild(element("i"));
    probe.style.color = `var(--${tint})`;
    colours.set(tint, getComputedStyle(probe).color);
    probe.remove();
  }
  return colours.get(tint);
}

// A line of code has one tint in all the charts of a device.
const tints = new Map();
function tintOf(device, label, role) {
  if (!tints.has(device)) tints.set(device, { given: new Map(), plain: 0, blamed: 0 });
  const state = tints.get(device);
  if (!state.given.has(label)) {
    let tint = "rest";
    if (role === "blamed" && state.blamed < 3) tint = `blamed${state.blamed++}`;
    else if (role !== "rest" && state.plain <= 10) tint = `c${state.plain++}`;
    state.given.set(label, tint);
  }
  return state.given.get(label);
}

// Calls back when the theme or the node's width changes.
function onRepaint(node, repaint) {
  let width = node.clientWidth;
  addEventListener("themechange", repaint);
  addEventListener("resize", () => {
    if (node.clientWidth !== width) repaint();
    width = node.clientWidth;
  });
}

// Handles the keys that `actions` names, and leaves the browser's shortcuts alone.
function onKeys(node, actions) {
  node.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key](event);
  });
}
