// An image's label is the text in its input. A guess gets there only by the user's key press or click.
const { classNames, csvName, csvHeader, formulaPrefixes, items } = JSON.parse(document.getElementById("data").textContent);
const cards = [...document.querySelectorAll("article")];
const inputs = cards.map((card) => card.querySelector("input"));
const saveButton = document.getElementById("save");
const MAX_COMPLETIONS = 5;
let savedCsv = null;

// All local files may share one storage area, so the key includes the page's path.
const getStorageKey = (index) => `semisweep:${location.pathname}:${items[index].key}`;
const foldCase = (name) => name.normalize("NFKC").toLowerCase();
const knownClasses = new Set(classNames);

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    document.getElementById("storage-warning").hidden = false;
  }
}

// Return each image's label. A name that differs from an earlier one only in case takes that one's spelling.
function getLabels() {
  const spellings = new Map(classNames.map((name) => [foldCase(name), name]));
  return inputs.map((input) => {
    if (knownClasses.has(input.value)) return input.value;
    const text = input.value.normalize("NFC").trim();
    if (!spellings.has(foldCase(text))) spellings.set(foldCase(text), text);
    return spellings.get(foldCase(text));
  });
}

// Return the class names that start with the text of input `index`, unless that text is one of them.
function findCompletions(index, labels) {
  const prefix = foldCase(labels[index]);
  const names = new Set([...classNames, ...labels.filter((label, other) => label && other !== index)]);
  if (!prefix || names.has(labels[index])) return [];
  return [...names].filter((name) => foldCase(name).startsWith(prefix));
}

function formatCsv(labels) {
  const rows = labels.map((label, index) => {
    const text = formulaPrefixes.includes(label[0]) ? `'${label}` : label;
    return items[index].csvRow.join(label && `"${text.replaceAll('"', '""')}"`);
  });
  const csv = csvHeader + rows.join("");
  return /[^\0-\x7f]/.test(csv) ? `\ufeff${csv}` : csv;
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function updatePage() {
  const labels = getLabels();
  const counts = new Map(classNames.map((name) => [name, 0]));
  labels.forEach((label, index) => {
    const isNewClass = label !== "" && !knownClasses.has(label);
    const completions = inputs[index] === document.activeElement ? findCompletions(index, labels) : [];
    const hint = completions.length ? `Tab: ${completions.slice(0, MAX_COMPLETIONS).join(", ")}` : "";
    cards[index].classList.toggle("labeled", label !== "");
    cards[index].classList.toggle("new-class", isNewClass && classNames.length > 0);
    setText(cards[index].querySelector(".hint"), hint || (isNewClass && classNames.length ? "New class" : ""));
    if (label) counts.set(label, (counts.get(label) ?? 0) + 1);
  });
  const labeledCount = labels.filter(Boolean).length;
  const saveState = savedCsv === formatCsv(labels) ? ", saved to your downloads" : savedCsv ? ", changed since saving" : "";
  setText(document.getElementById("progress"), `${labeledCount} of ${items.length} labeled${saveState}`);
  const entries = [...counts].map(([name, count]) => (count ? `${name} (${count})` : name));
  setText(document.getElementById("class-counts"), entries.length ? `Classes: ${entries.join(" · ")}` : "No classes yet: type a name to create one.");
}

function storeLabel(index) {
  const text = inputs[index].value;
  withStorage((storage) => (text ? storage.setItem(getStorageKey(index), text) : storage.removeItem(getStorageKey(index))));
  updatePage();
}

function setLabel(index, label) {
  inputs[index].value = label;
  storeLabel(index);
}

function restoreLabels() {
  withStorage((storage) => inputs.forEach((input, index) => (input.value = storage.getItem(getStorageKey(index)) ?? "")));
  updatePage();
}

function focusItem(index) {
  if (index >= inputs.length) return saveButton.focus();
  if (index < 0) return;
  inputs[index].focus({ preventScroll: true });
  inputs[index].select();
  cards[index].scrollIntoView({ block: "nearest" });
}

function confirmLabel(index, label) {
  setLabel(index, label);
  focusItem(index + 1);
}

function handleKey(event, index) {
  if (event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
  const labels = getLabels();
  const [completion] = findCompletions(index, labels);
  if (event.key === "Enter") {
    const label = (event.shiftKey && items[index].givenLabel) || labels[index] || (event.shiftKey ? "" : items[index].guess);
    if (!event.repeat) confirmLabel(index, label); // a held key would confirm guesses that nobody has seen
  } else if (event.key === "Tab" && !event.shiftKey && completion) {
    setLabel(index, completion);
  } else if (event.key === "Escape") {
    setLabel(index, "");
  } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
    focusItem(index + (event.key === "ArrowDown" ? 1 : -1));
  } else {
    return;
  }
  event.preventDefault();
}

function saveCsv() {
  savedCsv = formatCsv(getLabels());
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([savedCsv], { type: "text/csv" }));
  link.download = csvName;
  link.click();
  updatePage();
}

cards.forEach((card, index) => {
  inputs[index].addEventListener("input", () => storeLabel(index));
  inputs[index].addEventListener("keydown", (event) => handleKey(event, index));
  inputs[index].addEventListener("focus", updatePage);
  card.querySelector("img")?.addEventListener("click", () => focusItem(index));
  card.querySelector(".guess")?.addEventListener("click", () => confirmLabel(index, items[index].guess));
  card.querySelector(".given")?.addEventListener("click", () => confirmLabel(index, items[index].givenLabel));
});
saveButton.addEventListener("click", saveCsv);
saveButton.addEventListener("keydown", (event) => {
  if (event.key === "ArrowUp") focusItem(inputs.length - 1);
  if (event.key === "ArrowUp" || (event.key === "Enter" && event.repeat)) event.preventDefault();
});
addEventListener("keydown", (event) => {
  if (event.key.toLowerCase() !== "s" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  if (!event.repeat) saveCsv();
});
addEventListener("storage", restoreLabels); // the same page in another tab

restoreLabels();
focusItem(Math.max(0, getLabels().indexOf("")));
