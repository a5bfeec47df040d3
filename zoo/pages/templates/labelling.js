const element = (id) => document.getElementById(id);
const task = JSON.parse(element("task").textContent);
const { rows } = task;
const search = element("search");
const tiles = [...element("sheet").children];
const DIGITS = [..."1234567890"];

// Each label has its own entry in the browser's storage, so two tabs never erase each other's.
const memory = new Map();
let isStored = true;
let isSaved = true;

function recall(key, otherwise) {
  if (!memory.has(key)) memory.set(key, withStorage((storage) => JSON.parse(storage.getItem(`zoo:${key}`))));
  return memory.get(key) ?? otherwise;
}

function remember(key, value) {
  memory.set(key, value);
  withStorage((storage) => storage.setItem(`zoo:${key}`, JSON.stringify(value)));
}

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    isStored = false;
    element("no-storage").hidden = false;
  }
}

const labelOf = (place) => recall(rows[place].key, rows[place].given);
const labels = () => rows.map((_, place) => labelOf(place));

// Finding a class

const folded = (text) =>
  text.normalize("NFD").replace(/\p{Mn}/gu, "").toLowerCase().replace(/[_\s]+/g, " ").trim();
const asClass = ({ name, title = name, aliases = [] }) => ({ name, spellings: [title, name, ...aliases].map(folded) });
const titles = new Map(task.classes.map(({ name, title }) => [name, title]));
const titleOf = (name) => titles.get(name) ?? (name || "no label");
const inOrder = new Intl.Collator(undefined, { numeric: true }).compare;
const known = task.classes.map(asClass).sort((a, b) => inOrder(titleOf(a.name), titleOf(b.name)));

function classes() {
  const added = [...new Set(labels())].filter((name) => name && !titles.has(name));
  return [...known, ...added.map((name) => asClass({ name }))];
}

// The class of each digit key. Among many classes a digit goes to the next class that is used, and
// stays with it. The model's answers play no part in this, nor in the order of the list.
function shortcuts() {
  const names = known.map(({ name }) => name);
  const numbers = names.map((name) => name.match(/^\d+/)?.[0]);
  const isFew = names.length <= DIGITS.length;
  if (isFew && new Set(numbers).size === names.length && numbers.every((n) => DIGITS.includes(n))) {
    return new Map(numbers.map((digit, place) => [digit, names[place]]));
  }
  if (!isFew && numbers.some(Boolean)) return new Map(); // Digits are then needed for searching.
  const owners = new Set([...(isFew ? names : []), ...recall(`${task.key}:used`, [])]);
  return new Map([...owners].slice(0, DIGITS.length).map((name, place) => [DIGITS[place], name]));
}

// Lower is better: the whole name, its start, the starts of its words, any part of it.
function rank(spelling, query) {
  if (spelling === query) return 0;
  if (spelling.startsWith(query)) return 1;
  const words = query.split(" ");
  if (words.every((word) => ` ${spelling}`.includes(` ${word}`))) return 2;
  return words.every((word) => spelling.includes(word)) ? 3 : Infinity;
}

function matching(text) {
  const query = folded(text);
  const all = classes();
  if (!query) return [...new Set([...shortcuts().values(), ...all.map(({ name }) => name)])];
  const used = new Set(labels());
  const order = ({ name, spellings }) => {
    const best = Math.min(...spellings.map((spelling) => rank(spelling, query)));
    return best && best + (used.has(name) ? 0 : 1.5); // A class that has come up is likely again.
  };
  return all
    .map((one) => ({ name: one.name, order: order(one) }))
    .filter((one) => one.order < Infinity)
    .sort((a, b) => a.order - b.order || titleOf(a.name).length - titleOf(b.name).length)
    .map(({ name }) => name);
}

// What is shown

let position = recall(`${task.key}:position`, Math.max(labels().indexOf(""), 0));
let choices = [];
let chosen = -1;

function make(tag, textContent, className = "") {
  return Object.assign(document.createElement(tag), { textContent, className });
}

function showChoices() {
  const text = search.value.trim();
  const keys = new Map(text ? [] : [...shortcuts()].map(([digit, name]) => [name, digit]));
  const found = matching(text);
  const isNew = text && !classes().some(({ spellings }) => spellings.includes(folded(text)));
  choices = isNew ? [...found, text] : found;
  const items = choices.map((name, place) => {
    const item = Object.assign(make("li", ""), { id: `choice-${place}`, role: "option" });
    if (keys.has(name)) item.append(make("kbd", keys.get(name)));
    item.append(make("span", titleOf(name)));
    if (place === found.length) item.append(make("span", "new class", "note"));
    else if (name === labelOf(position)) item.append(make("span", "✓ its label", "note"));
    item.onclick = () => assign(name);
    return item;
  });
  element("choices").replaceChildren(...items);
  element("choices").scrollTop = 0;
  choose(text && found.length ? 0 : -1); // A new class takes one more key, so a typo makes none.
}

function choose(place) {
  const list = element("choices");
  const item = list.children[place];
  chosen = place;
  list.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
  search.setAttribute("aria-activedescendant", item?.id ?? "");
  if (!item) return;
  item.setAttribute("aria-selected", "true");
  const bottom = item.offsetTop + item.offsetHeight - list.clientHeight;
  list.scrollTop = Math.min(Math.max(list.scrollTop, bottom), item.offsetTop);
}

function show() {
  const row = rows[position];
  const all = labels();
  const done = all.filter(Boolean).length;
  element("image").src = tiles[position].firstElementChild.src;
  element("position").textContent = `Image ${position + 1}`;
  element("folder").textContent = `${row.folder}/`;
  element("name").textContent = row.name;
  if (row.link) element("name").href = row.link;
  else element("name").removeAttribute("href");
  element("count").textContent = `${done} of ${rows.length} labelled`;
  element("progress").value = done;
  element("save").classList.toggle("primary", done === rows.length);
  element("undo").disabled = !recall(`${task.key}:undo`, []).length;
  tiles.forEach((tile, place) => {
    const caption = titleOf(all[place]);
    if (tile.lastElementChild.textContent !== caption) tile.lastElementChild.textContent = caption;
    tile.classList.toggle("labelled", Boolean(all[place]));
    tile.ariaCurrent = place === position ? "true" : null;
  });
  showChoices();
}

// What a person does

function goTo(place, message = "") {
  position = place;
  remember(`${task.key}:position`, place);
  search.value = "";
  element("last").textContent = message;
  show();
  element("desk").scrollIntoView({ block: "nearest" });
}

function setLabel(name) {
  const step = { place: position, label: labelOf(position) };
  remember(`${task.key}:undo`, [...recall(`${task.key}:undo`, []), step]);
  remember(rows[position].key, name);
  isSaved = false;
}

// The next image with no label follows. After the last come those that were skipped.
function assign(name) {
  setLabel(name);
  remember(`${task.key}:used`, [...new Set([...recall(`${task.key}:used`, []), name])]);
  const all = labels();
  const next = [all.indexOf("", position), all.indexOf("")].find((place) => place >= 0);
  const message = `Image ${position + 1}: ${titleOf(name)}.`;
  if (next === undefined) {
    goTo(position, `${message} All are labelled: save the table.`);
    element("save").focus({ preventScroll: true });
  } else {
    goTo(next, next < position ? `${message} You skipped this one.` : message);
  }
}

function undo() {
  const steps = recall(`${task.key}:undo`, []);
  if (!steps.length) return;
  const { place, label } = steps.at(-1);
  remember(`${task.key}:undo`, steps.slice(0, -1));
  remember(rows[place].key, label);
  isSaved = false;
  goTo(place, `Undone. Image ${place + 1}: ${titleOf(label)}.`);
}

function skip() {
  if (!labelOf(position)) setLabel(""); // So that it can be undone.
  goTo((position + 1) % rows.length);
}

const back = () => goTo(Math.max(position - 1, 0));

function clear() {
  setLabel("");
  goTo(position, `Image ${position + 1}: no label.`);
}

// As `csv_line` writes a cell: a spreadsheet must not run it, nor split it.
function cell(text) {
  const safe = /^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  return /[",;\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

function save() {
  const lines = rows.map((row, place) => row.left + cell(labelOf(place)) + row.right);
  const href = URL.createObjectURL(new Blob([task.header, ...lines], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: task.file }).click();
  isSaved = true;
  element("last").textContent = `Your browser has ${task.file}, among its downloads.`;
}

// What a key does, or nothing if it is the browser's or the search box's.
function actionOf({ key, ctrlKey, metaKey, altKey, shiftKey, target }) {
  if (altKey) return;
  if (ctrlKey || metaKey) {
    return { s: save, z: search.value || shiftKey ? undefined : undo }[key.toLowerCase()];
  }
  if (key === "ArrowDown" && target === search) return () => choose(Math.min(chosen + 1, choices.length - 1));
  if (key === "ArrowUp" && target === search) return () => choose(Math.max(chosen - 1, 0));
  if (key === "Enter" && target === search && chosen >= 0) return () => assign(choices[chosen]);
  if (key === "Escape") return () => goTo(position);
  if (search.value) return;
  if (shortcuts().has(key)) return () => assign(shortcuts().get(key));
  return { ArrowLeft: back, ArrowRight: skip, Delete: clear }[key];
}

document.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  const action = actionOf(event);
  const isText = /^\S$/u.test(event.key) && !event.ctrlKey && !event.metaKey;
  if (action || isText) search.focus({ preventScroll: true });
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) action(); // A held key labels one image.
});

search.oninput = () => {
  showChoices();
  element("desk").scrollIntoView({ block: "nearest" });
};
for (const [id, action] of Object.entries({ back, skip, undo, clear, save })) element(id).onclick = action;
tiles.forEach((tile, place) => (tile.onclick = () => goTo(place)));

addEventListener("storage", () => {
  if (isStored) memory.clear();
  show();
});
addEventListener("beforeunload", (event) => {
  if (!isStored && !isSaved) event.preventDefault();
});

show();
if (matchMedia("(hover: hover)").matches) search.focus({ preventScroll: true }); // Not a phone's keyboard.
