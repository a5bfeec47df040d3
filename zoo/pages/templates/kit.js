async function copyCommand(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // A page that is served over plain HTTP has no clipboard.
    getSelection().selectAllChildren(code);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

// The first drawing is the wide one. It leaves the dark theme behind, which is the page's.
function saveSvg(button) {
  const svg = new XMLSerializer().serializeToString(button.closest("figure").querySelector("svg"));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([svg], { type: "image/svg+xml" }));
  link.download = button.dataset.saveSvg;
  link.click();
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) copyCommand(target);
  if (target.matches("[data-save-svg]")) saveSvg(target);
});

// Many browsers hide their scroll bars, so a card says when it holds more than it shows.
const frames = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const hidden = { "rows ↓": target.scrollHeight - target.clientHeight, "columns →": target.scrollWidth - target.clientWidth };
    const more = Object.keys(hidden).filter((way) => hidden[way] > 1).join(" and ");
    const caption = target.previousElementSibling;
    if (caption) caption.dataset.more = more;
  }
});
document.querySelectorAll(".scroll").forEach((frame) => frames.observe(frame));
