// Brings a page up to date by changing only what differs, so that focus, scrolling and typed text stay.
// The server marks two kinds of element: `data-keep` is never touched, and `data-pinned` holds a decision.

/** Links and forms are known by where they lead, so none is ever pointed elsewhere in place. */
function identityOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  return [node.nodeName, ...["id", "class", "href", "action"].map((name) => node.getAttribute(name))].join(" ");
}

function holdsInput(node) {
  const fields = node instanceof Element ? [...node.querySelectorAll("input, textarea")] : [];
  return fields.some((field) => field.value !== field.defaultValue);
}

function patchAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || name === "value") continue;
    const value = fresh.getAttribute(name);
    if (value === null) shown.removeAttribute(name);
    else if (value !== shown.getAttribute(name)) shown.setAttribute(name, value);
  }
}

/** Calls `onOutdated` for each element that it leaves as it was for the sake of whoever is using it. */
export function patch(shown, fresh, onOutdated) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element)) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.hasAttribute("data-keep")) return;
  const pinned = shown.getAttribute("data-pinned");
  if (pinned && pinned !== fresh.getAttribute("data-pinned")) return onOutdated(shown);
  patchAttributes(shown, fresh);

  const old = [...shown.childNodes];
  const identities = old.map(identityOf);
  let next = 0;
  const dropUntil = (end) => {
    for (; next < end; next++) {
      const node = old[next];
      if (node.contains(document.activeElement) || holdsInput(node)) onOutdated(node);
      else node.remove();
    }
  };
  for (const child of [...fresh.childNodes]) {
    const match = identities.indexOf(identityOf(child), next);
    if (match < 0) shown.insertBefore(child, old[next] ?? null);
    else {
      dropUntil(match);
      patch(old[next++], child, onOutdated);
    }
  }
  dropUntil(old.length);
}
