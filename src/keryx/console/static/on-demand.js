// Replaces a link with the part of its page that matters: when it comes into view, or when it is pressed.
"use strict";
{
  // What loads above a link's target would push it away, so the page follows it until the person moves on.
  let isAtTarget = true;
  addEventListener("hashchange", () => (isAtTarget = true));
  for (const name of ["wheel", "pointerdown", "keydown"]) addEventListener(name, () => (isAtTarget = false), { passive: true });

  async function load(place) {
    const link = place.querySelector("a");
    if (place.ariaBusy) return;
    place.ariaBusy = "true";
    watcher.unobserve(place);
    const page = await fetch(link.href)
      .then(async (response) => new DOMParser().parseFromString(await response.text(), "text/html"))
      .catch(() => null);
    const part = page?.querySelector("[data-part]");
    if (!part) {
      place.ariaBusy = null;
      return place.replaceChildren(`${page?.querySelector("[role=alert]")?.textContent ?? "It could not be loaded."} `, link);
    }
    place.replaceWith(part);
    if (isAtTarget) document.getElementById(location.hash.slice(1))?.scrollIntoView();
    part.dispatchEvent(new Event("loaded", { bubbles: true }));
  }

  const watcher = new IntersectionObserver(
    (entries) => entries.filter((each) => each.isIntersecting && each.target.closest("details")?.open).forEach((each) => load(each.target)),
    { rootMargin: "600px" },
  );

  function watch() {
    watcher.disconnect();
    document.querySelectorAll('details[open] > [data-on-demand=""]').forEach((place) => watcher.observe(place));
  }

  document.addEventListener("click", (event) => {
    const place = event.target.closest("[data-on-demand] > a")?.parentElement;
    if (!place || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    load(place);
  });

  // A link from the list of files opens the file.
  const openTarget = () => document.querySelector(":target > .file")?.setAttribute("open", "");
  addEventListener("hashchange", openTarget);
  document.addEventListener("toggle", watch, true);
  document.addEventListener("htmx:afterSwap", watch);
  openTarget();
  watch();
}
