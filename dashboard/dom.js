// Builds and updates elements. Every string becomes a text node or an attribute's value, never markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | (() => unknown)>} Attributes */

/**
 * A sandboxed program chooses its own name, so characters that hide or reorder text are spelt out.
 * @param {string} text
 */
export function printable(text) {
  return text.replace(
    /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu,
    (hidden) => `\\u{${hidden.codePointAt(0)?.toString(16)}}`,
  );
}

/**
 * @param {string} name A tag and its classes: `span.badge.deny`.
 * @param {Attributes} [attributes] A function is the click handler. `data-key` identifies it to `render`.
 * @param {Child[]} children
 */
export function h(name, attributes = {}, ...children) {
  return fill(document.createElement(name.split(".")[0]), name, attributes, children);
}

/**
 * As `h`, for SVG.
 * @param {string} name
 * @param {Attributes} [attributes]
 * @param {Child[]} children
 */
export function svg(name, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name.split(".")[0]);
  return fill(element, name, attributes, children);
}

/**
 * Makes these the parent's children, changing only what differs, so that focus, a selection and a
 * click in progress outlast a refresh.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function render(parent, ...children) {
  const present = keyed([...parent.childNodes]);
  const wanted = keyed(nodes(children));
  for (const [key, node] of present) if (!wanted.has(key)) parent.removeChild(node);
  let next = parent.firstChild;
  for (const [key, fresh] of wanted) {
    const node = present.get(key) ?? fresh;
    if (node !== fresh) patch(node, fresh);
    if (next && node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * An element of index.html.
 * @template {Element} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [type]
 * @returns {T}
 */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (!element || (type && !(element instanceof type))) throw new Error(`the page has no fitting #${id}`);
  return /** @type {T} */ (/** @type {Element} */ (element));
}

/**
 * @template {HTMLElement | SVGElement} T
 * @param {T} element
 * @param {string} name
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, name, attributes, children) {
  element.classList.add(...name.split(".").slice(1));
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.onclick = value;
    else if (value === true) element.setAttribute(key, "");
    else if (value !== false && value !== undefined) element.setAttribute(key, printable(String(value)));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children */
function nodes(children) {
  return children.flatMap((child) => {
    if (!child) return [];
    return typeof child === "string" ? document.createTextNode(printable(child)) : child;
  });
}

/** @param {Node[]} list */
function keyed(list) {
  return new Map(
    list.map((node, index) => {
      const key = node instanceof Element && node.getAttribute("data-key");
      return [key ? `${node.nodeName}=${key}` : `${node.nodeName}@${index}`, node];
    }),
  );
}

/**
 * @param {Node} node
 * @param {Node} fresh
 */
function patch(node, fresh) {
  if (!isElement(node) || !isElement(fresh)) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  node.onclick = fresh.onclick;
  render(node, ...fresh.childNodes);
}

/** @param {Node} node */
function isElement(node) {
  return node instanceof HTMLElement || node instanceof SVGElement;
}
