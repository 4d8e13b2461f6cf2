// Building and updating elements. Strings only ever become text nodes and attribute values.
// The scripts in this folder are joined into one module, in the order that page.cc gives.

const SVG_TAGS = new Set(["svg", "path", "line"]);

// h("a.quiet", {href}, "text", child). False and null attributes and children are left out.
// `style` holds properties, since the page's policy forbids style attributes. `hover` takes the
// pointer's place across the element, from 0 to 1, and returns a tooltip's text.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag || "div");
  const { style = {}, hover, ...attributes } =
    children[0]?.constructor === Object ? children.shift() : {};
  const given = (value) => value != null && value !== false;
  for (const [name, value] of Object.entries(attributes)) {
    if (given(value)) element.setAttribute(name, value);
  }
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  element.hover = hover;
  element.append(...children.flat(Infinity).filter(given));
  return element;
}

// Makes `shown` like `wanted` in place, so that focus, selection and scrolling survive an update.
function patch(shown, wanted) {
  if (shown.nodeName !== wanted.nodeName) return shown.replaceWith(wanted);
  if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== wanted.data) shown.data = wanted.data;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && name !== "open") shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) === value) continue;
    if (name === "style") shown.style.cssText = value;
    else shown.setAttribute(name, value);
  }
  shown.hover = wanted.hover;
  const before = [...shown.childNodes];
  const after = [...wanted.childNodes];
  after.forEach((child, at) => (before[at] ? patch(before[at], child) : shown.append(child)));
  for (const child of before.slice(after.length)) child.remove();
}

