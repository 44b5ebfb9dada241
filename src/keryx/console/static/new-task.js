// Fills in a workspace's checks when it is named, and reads a chosen mission file into its field.
"use strict";
{
  const form = document.getElementById("new-task");
  const { workspace, checks, found, file, format, document: text } = form.elements;
  const survey = document.getElementById("survey");

  async function findChecks() {
    const asked = workspace.value;
    const body = new URLSearchParams({ csrf: form.elements.csrf.value, workspace: asked, find: "true" });
    survey.textContent = "Looking for its checks…";
    const answer = await fetch("/tasks/new", { method: "POST", body }).then((response) => response.text()).catch(() => "");
    if (workspace.value !== asked) return;
    const page = new DOMParser().parseFromString(answer, "text/html");
    const commands = page.querySelector("[name=found]")?.value ?? "";
    if (!checks.value.trim() || checks.value === found.value) checks.value = commands;
    found.value = commands;
    survey.replaceChildren(...(page.querySelector("[role=alert]") ?? page.getElementById("survey"))?.childNodes ?? []);
  }

  async function readFile() {
    const [chosen] = file.files;
    if (!chosen) return;
    try {
      text.value = new TextDecoder("utf-8", { fatal: true }).decode(await chosen.arrayBuffer());
    } catch {
      file.value = "";
      return alert(`${chosen.name} is not UTF-8. Save it as UTF-8, and choose it again.`);
    }
    format.value = chosen.name.toUpperCase().match(/\.(TOML|JSON)$/)?.[1] ?? "YAML";
  }

  workspace.addEventListener("change", findChecks);
  file.addEventListener("change", readFile);
  document.getElementById("upload").hidden = false;
  document.getElementById("find").remove();
}
