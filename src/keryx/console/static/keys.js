// Keyboard shortcuts. A key only moves the focus to a button, so a stray one never decides anything.
"use strict";
{
  const items = () => [...document.querySelectorAll("[data-item]")];
  const current = () => document.activeElement.closest("[data-item]");

  function move(step) {
    const all = items();
    const item = all[current() ? all.indexOf(current()) + step : 0];
    (item?.matches("li") ? item.querySelector("a") : item)?.focus();
  }

  function reach(key) {
    const within = key === "/" ? document : (current() ?? items()[0]);
    const control = within?.querySelector(`[data-key="${key}"]`);
    if (control?.matches("summary")) {
      control.parentElement.open = true;
      control.parentElement.querySelector("textarea, input, select").focus();
    } else control?.focus();
  }

  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (key === "Enter" && event.repeat && target.matches("button")) return event.preventDefault();
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (key === "Escape") return current()?.focus();
    if (key === "Enter" && !event.isComposing && target.matches("[data-parameters] input")) {
      event.preventDefault();
      return target.closest("[data-parameters]").querySelector("button").focus();
    }
    if (target.matches("input, textarea, select")) return;
    if (key === "j" || key === "k") move(key === "j" ? 1 : -1);
    else if (["a", "r", "e", "n", "/"].includes(key)) reach(key);
    else if (key === "Enter" && target.matches("[data-item]")) target.querySelector("a")?.click();
    else return;
    event.preventDefault();
  });

  document.addEventListener("submit", (event) => {
    const question = event.submitter?.dataset.confirm;
    if (question && !confirm(question)) return event.preventDefault();
    // A double click sends a form once.
    const form = event.target;
    if (event.timeStamp - form.sentAt < 2000) event.preventDefault();
    else if (!event.defaultPrevented) form.sentAt = event.timeStamp;
  });

  const unfoldTarget = () => document.querySelector("details:target")?.setAttribute("open", "");
  addEventListener("hashchange", unfoldTarget);
  addEventListener("load", unfoldTarget);
}
