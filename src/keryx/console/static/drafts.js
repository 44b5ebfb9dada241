// Keeps what a person has typed about a task until it is sent, across refreshes, reloads and the task's other pages.
"use strict";
{
  const task = document.querySelector("[data-task]")?.dataset.task;
  const address = new URL(location);
  const sent = address.searchParams.get("decided");
  const fields = () => [...document.querySelectorAll("textarea[data-draft]")];

  // `decisions` names the buttons that send a draft.
  window.drafts = {
    get: (decisions) => JSON.parse(sessionStorage.getItem(`${task} ${decisions}`)),
    set: (decisions, value) => sessionStorage.setItem(`${task} ${decisions}`, JSON.stringify(value)),
  };

  function restore() {
    for (const field of fields().filter((each) => !each.value)) {
      field.value = drafts.get(field.dataset.draft) ?? "";
      if (field.value) field.closest("details").open = true;
    }
  }

  if (sent) {
    for (const key of Object.keys(sessionStorage)) {
      if (key.startsWith(`${task} `) && key.split(" ").includes(sent)) sessionStorage.removeItem(key);
    }
    address.searchParams.delete("decided"); // or a reload would drop the next draft
    history.replaceState(null, "", address);
  }
  document.addEventListener("input", ({ target }) => target.dataset.draft && drafts.set(target.dataset.draft, target.value));
  document.addEventListener("htmx:afterSwap", restore);
  restore();
}
