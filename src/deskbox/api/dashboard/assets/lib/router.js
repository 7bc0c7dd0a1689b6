// The view is in the URL's fragment: #/boxes/NAME/TAB?key=value.

export function route() {
  const [path, search] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/);
  const [section = "", name = "", tab = ""] = path.split("/");
  return { path, section, name, tab, query: new URLSearchParams(search) };
}

function fragment(path, query) {
  const search = String(new URLSearchParams(query));
  return `#/${path}${search && `?${search}`}`;
}

export function boxLink(box, tab = "", query = {}) {
  return fragment(`boxes/${box.name}${tab && `/${tab}`}`, query);
}

/** Takes a sign-in code out of the address bar, and so out of the tab's history. */
export function takeCode() {
  const { path, query } = route();
  const code = query.get("code");
  if (code !== null) {
    query.delete("code");
    history.replaceState(null, "", fragment(path, query));
  }
  return code;
}
