// Carries what a person is in the middle of across a refresh: typed text, the focus, a selection, folds and scrolling.
"use strict";
{
  const main = document.getElementById("main");
  const all = (selector) => [...main.querySelectorAll(selector)];
  const byId = (id) => document.getElementById(id);
  const isTick = (field) => field.type === "checkbox" || field.type === "radio";

  function isTouched(field) {
    if (field.matches("select")) return field.selectedIndex !== Math.max(0, [...field.options].findIndex((each) => each.defaultSelected));
    return isTick(field) ? field.checked !== field.defaultChecked : field.value !== field.defaultValue.replace(/\r\n?/g, "\n");
  }

  // The element that stands for an old one now.
  function successor(old) {
    if (old.isConnected) return old;
    if (old.id) return byId(old.id);
    if (old.href) return all("a").find((link) => link.href === old.href);
    const alike = old.name && !old.matches("button") ? all(old.localName).filter((each) => each.name === old.name && !each.id) : [];
    return alike.length === 1 ? alike[0] : null;
  }

  // Text whose field has gone is shown above the page until the person closes it.
  function rescue(text) {
    const notice = byId("unsent").content.firstElementChild.cloneNode(true);
    notice.querySelector("pre").textContent = text;
    notice.querySelector("button").onclick = () => notice.remove();
    byId("unsent").before(notice);
  }

  function keepFields() {
    const touched = all("textarea, select, input:not([type=hidden], [type=file], [type=password])").filter(isTouched);
    return () => {
      for (const old of touched.filter((each) => !each.isConnected)) {
        const field = successor(old);
        if (field) {
          Object.assign(field, isTick(old) ? { checked: old.checked } : { value: old.value });
          if (old.closest("details")?.open) field.closest("details")?.setAttribute("open", "");
        } else if (["textarea", "text"].includes(old.type) && old.value.trim()) rescue(old.value);
      }
    };
  }

  function keepFocus() {
    const old = document.activeElement;
    const { selectionStart, selectionEnd, selectionDirection } = old;
    return () => {
      const next = successor(old);
      if (!next || next === document.activeElement) return;
      if (next.matches("input, textarea, select")) next.closest("details")?.setAttribute("open", "");
      next.focus({ preventScroll: true });
      if (Number.isInteger(selectionStart)) next.setSelectionRange?.(selectionStart, selectionEnd, selectionDirection);
    };
  }

  function pointAt(box, offset) {
    const texts = document.createTreeWalker(box, NodeFilter.SHOW_TEXT);
    while (texts.nextNode() && offset > texts.currentNode.length) offset -= texts.currentNode.length;
    return [texts.currentNode, offset];
  }

  // The same words are selected again, as near as may be to where they were.
  function keepSelection() {
    const range = getSelection().isCollapsed ? null : getSelection().getRangeAt(0);
    const common = range?.commonAncestorContainer, words = range?.toString();
    if (!words || !main.contains(common)) return () => {};
    const old = (common.closest ? common : common.parentElement).closest("[id]"), lead = new Range();
    lead.setStart(old, 0);
    lead.setEnd(range.startContainer, range.startOffset);
    const was = lead.toString().length;
    return () => {
      const box = successor(old) ?? main, text = box.textContent;
      const [start] = [text.lastIndexOf(words, was), text.indexOf(words, was)]
        .filter((place) => place >= 0).sort((one, other) => Math.abs(one - was) - Math.abs(other - was));
      if (start !== undefined) getSelection().setBaseAndExtent(...pointAt(box, start), ...pointAt(box, start + words.length));
    };
  }

  function keepLayout() {
    const folds = all("details[id]").map((fold) => [fold.id, fold.open]);
    const scrolls = all("[data-keep-scroll]").map((box) => [box.id, box.scrollLeft, box.scrollTop]);
    return () => {
      for (const [id, open] of folds) byId(id)?.toggleAttribute("open", open);
      for (const [id, left, top] of scrolls) byId(id)?.scrollTo(left, top);
    };
  }

  // A card whose subject has changed stays as it was read, and says so. The hub refuses a decision from it.
  function keepCards() {
    const cards = new Map(all("[data-subject]").map((card) => [card.dataset.subject, card]));
    return () => {
      for (const card of all("[data-subject]")) {
        const old = cards.get(card.dataset.subject);
        if (!old || old.dataset.digest === card.dataset.digest) continue;
        card.replaceWith(old);
        old.querySelector("[data-changed]").hidden = false;
      }
    };
  }

  // Call it before a refresh, and what it returns afterwards.
  window.keepPlace = () => {
    const steps = [keepCards(), keepLayout(), keepFields(), keepFocus(), keepSelection()];
    return () => steps.forEach((restore) => restore());
  };
}
