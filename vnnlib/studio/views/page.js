// Keys that belong to the whole page. The document has one history, so Ctrl+Z steps through that everywhere,
// but for text in a field that has not been entered yet, which the browser undoes itself.
document.addEventListener("input", (event) => (event.target.hasUnenteredText = true), true);
document.addEventListener("change", (event) => (event.target.hasUnenteredText = false), true);
document.addEventListener("focusout", (event) => (event.target.hasUnenteredText = false), true);

document.addEventListener("keydown", (event) => {
  const target = event.target;
  const key = event.key?.toLowerCase();
  const isField = target instanceof HTMLInputElement;
  if (document.querySelector(".q-dialog")) return;
  if (event.ctrlKey || event.metaKey) {
    const command = { z: event.shiftKey ? "redo" : "undo", y: "redo", s: "save", o: "open" }[key];
    const isForBrowser = isField && target.hasUnenteredText && "zy".includes(key);
    if (!command || isForBrowser) return;
    event.preventDefault();
    if (isField && "so".includes(key)) target.blur();
    emitEvent("command", command);
  } else if (!isField && !target.isContentEditable && !target.closest(".q-field, .q-menu")) {
    const command = { delete: "delete", backspace: "delete", escape: "deselect" }[key];
    if (command) emitEvent("command", command);
  }
});
