// Keeps a page current. The stream only says that there is news, and the page then asks for itself again.
"use strict";
{
  const SETTLE_MS = 1000, RETRY_MS = 2000, REFRESH_MS = 30000, WAIT_MS = 500, MOST_WAITS = 6;
  const main = document.getElementById("main");
  const offline = document.getElementById("offline");
  const all = (selector) => [...main.querySelectorAll(selector)];
  const decisions = () => all("button[name=decision], button[name=outcome]");
  const placeOf = (element) => JSON.stringify(element.getBoundingClientRect());
  const refresh = () => document.hidden || htmx.trigger(main, "news");
  let stream, retry, lastAnswer, before, waits = 0;

  // A click that was meant for one button must not land on another that has just taken its place.
  function settle(button) {
    button.classList.add("settling");
    clearTimeout(button.settled);
    button.settled = setTimeout(() => button.classList.remove("settling"), SETTLE_MS);
  }

  // A browser allows a site six connections, so a hidden tab gives its own up.
  function listen() {
    clearTimeout(retry);
    stream?.close();
    if (document.hidden) return;
    stream = new EventSource(document.body.dataset.news);
    stream.onmessage = refresh;
    stream.onopen = () => (offline.hidden = true);
    stream.onerror = () => {
      stream.close();
      retry = setTimeout(() => { refresh(); listen(); }, RETRY_MS);
    };
  }

  function countDown() {
    for (const time of all("[data-countdown]")) {
      const seconds = Math.max(0, (Date.parse(time.dateTime) - Date.now()) / 1000);
      const [size, unit] = [[86400, "days"], [3600, "h"], [60, "min"]].find(([each]) => seconds >= 2 * each) ?? [1, "s"];
      time.textContent = `${Math.round(seconds / size)} ${unit}`;
      time.parentElement.classList.toggle("soon", seconds < 120);
    }
  }

  // Parts of a page may make requests of their own, which are no refresh.
  function onRefresh(name, handle) {
    document.body.addEventListener(`htmx:${name}`, ({ detail }) => (detail.requestConfig ?? detail).elt === main && handle(detail));
  }

  onRefresh("configRequest", ({ parameters }) => {
    const seen = main.querySelector("[name=seen]");
    if (seen) parameters.seen = seen.value;
  });

  onRefresh("afterRequest", ({ successful }) => (offline.hidden = successful === true));

  onRefresh("beforeSwap", (detail) => {
    const answer = detail.xhr.responseText.replace(/data-news="[^"]*"/, "");
    if (answer === lastAnswer) detail.shouldSwap = false;
    if (!detail.shouldSwap) return;
    // A refresh would spoil a click or a drag that is under way, so it waits a little.
    if (main.matches(":active") && waits++ < MOST_WAITS) {
      detail.shouldSwap = false;
      return setTimeout(refresh, WAIT_MS);
    }
    [lastAnswer, waits] = [answer, 0];
    before = { places: new Map(decisions().map((button) => [button, placeOf(button)])), restore: keepPlace() };
  });

  onRefresh("afterSwap", () => {
    if (!before) return;
    const { places, restore } = before;
    before = null;
    restore();
    decisions().filter((button) => places.get(button) !== placeOf(button)).forEach(settle);
  });

  if (/[?&](decided|dismissed)=/.test(location.search)) decisions().forEach(settle);
  if (document.body.dataset.news) {
    document.addEventListener("DOMContentLoaded", listen);
    document.addEventListener("visibilitychange", listen);
    setInterval(refresh, REFRESH_MS);
  }
  setInterval(countDown, 1000);
}
