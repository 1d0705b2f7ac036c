// Everything that a script adds to a page is made here, as elements and text, and never from markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export function showNotice(notice, text) {
  notice.textContent = text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
  notice.hidden = !text;
  return notice;
}
