// Comments on lines of the diff. They are a draft until the reply's form sends them all.
"use strict";
{
  const DRAFT = "reply comments";
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const make = (tag, properties, ...children) => {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  };
  const comments = new Map(drafts.get(DRAFT) ?? []);
  const takesAReply = () => document.getElementById("comments") !== null;

  // A comment belongs to a line with that number and that text, so it never shows beside other code.
  function placeOf(line) {
    const { old, new: now } = line.firstElementChild.dataset;
    const { path } = line.closest(".diff").dataset;
    return { path, side: now ? "new" : "old", line: Number(now || old), code: line.querySelector("code").textContent.slice(0, 300) };
  }
  const keyOf = ({ path, side, line, code }) => JSON.stringify([path, side, line, code]);
  const nameOf = ({ path, side, line }) => `${side === "old" ? "removed line" : "line"} ${line} of ${path}`;

  function editor(comment) {
    const key = keyOf(comment);
    const field = make("textarea", { rows: 2, defaultValue: comment.text, ariaLabel: `Your comment on ${nameOf(comment)}` });
    const remove = make("button", { type: "button", className: "small" }, "Remove");
    const box = make("div", { className: "comment" }, field, remove);
    box.dataset.comment = key;
    field.oninput = () => {
      field.defaultValue = field.value; // it is kept here, so a refresh need not rescue it
      comments.set(key, { ...comment, text: field.value });
      save(box);
    };
    remove.onclick = () => {
      comments.delete(key);
      save();
    };
    return box;
  }

  function save(edited) {
    drafts.set(DRAFT, [...comments]);
    for (const box of all(".diff .comment").filter((each) => each !== edited)) {
      const comment = comments.get(box.dataset.comment);
      if (comment) Object.assign(box.firstChild, { defaultValue: comment.text, value: comment.text });
      else box.remove();
    }
    showInReply(edited);
  }

  function showInReply(edited) {
    const list = document.getElementById("comments");
    all("[data-comment-hint]").forEach((hint) => (hint.hidden = !list));
    const written = [...comments.values()].filter((each) => each.text.trim());
    shortcut.textContent = `Review and send ${written.length} comment${written.length === 1 ? "" : "s"}`;
    shortcut.hidden = !list || !written.length;
    if (!list) return;
    list.closest("form").elements.comments.value = written.length ? JSON.stringify({ comments: written }) : "";
    if (list.contains(edited)) return;
    list.replaceChildren(...written.map((each) =>
      make("li", {}, make("p", { className: "quiet" }, `On ${nameOf(each)}`), make("code", {}, each.code.trim()), editor(each))));
    if (written.length && !edited) list.closest("details").open = true;
  }

  function offerComments() {
    for (const gutter of takesAReply() ? all(".line:not(.hunk, .remark) > span.gutter") : []) {
      const line = gutter.parentElement, place = placeOf(line), key = keyOf(place);
      const button = make("button", { type: "button", className: "gutter", ariaLabel: `Comment on ${nameOf(place)}` });
      Object.assign(button.dataset, gutter.dataset);
      button.onclick = () => {
        if (!comments.has(key)) comments.set(key, { ...place, text: "" });
        if (!line.nextElementSibling?.matches(".comment")) line.after(editor(comments.get(key)));
        line.nextElementSibling.firstChild.focus();
      };
      gutter.replaceWith(button);
      if (comments.get(key)?.text) line.after(editor(comments.get(key)));
    }
  }

  const shortcut = make("button", { type: "button", className: "primary", id: "to-comments" });
  shortcut.onclick = () => {
    const fold = document.getElementById("reply");
    fold.open = true;
    fold.querySelector("[value=reply]").scrollIntoView({ block: "center" });
    fold.querySelector("textarea").focus({ preventScroll: true });
  };
  document.querySelector(".alerts").after(make("aside", { ariaLabel: "Unsent comments" }, shortcut));

  // A refresh may replace the box in which a person is typing. They then go on in the reply's copy of it.
  let typing;
  document.addEventListener("htmx:beforeSwap", () => (typing = document.activeElement.closest(".comment")));
  document.addEventListener("htmx:afterSwap", () => {
    if (!document.getElementById("comments")?.childElementCount) showInReply();
    offerComments();
    if (!typing || typing.isConnected) return;
    const field = all(".comment").find((each) => each.dataset.comment === typing.dataset.comment)?.firstChild;
    field?.focus();
    field?.setSelectionRange(typing.firstChild.selectionStart, typing.firstChild.selectionEnd);
  });
  document.addEventListener("loaded", offerComments);
  showInReply();
  offerComments();
}
