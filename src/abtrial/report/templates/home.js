"use strict";
document.documentElement.classList.add("scripted");
const form = document.getElementById("pick"), sides = [form.baseline, form.candidate];
for (const select of sides) {
  for (const region of document.querySelectorAll("#runs [role=region]")) {
    const group = select.appendChild(document.createElement("optgroup"));
    group.label = region.getAttribute("aria-label");
    for (const row of region.querySelectorAll("[data-run]")) {
      const [run, check, means] = JSON.parse(row.dataset.run);
      for (const [variant, mean] of Object.entries(means)) {
        const option = group.appendChild(new Option(`${run}:${variant}`, `${run}:${variant}`));
        option.dataset.said = mean === null ? "no gated mean" : `${check} ${+mean.toPrecision(3)}`;
      }
    }
  }
}
const quoted = (text) => /^[\w.:-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
function show() {
  const chosen = sides.map((select) => select.selectedOptions[0]);
  if (!chosen[0]) return;
  document.getElementById("means").textContent = chosen.map((o) => o.dataset.said).join(" → ");
  const words = chosen.map((option) => quoted(option.value));
  document.getElementById("command").textContent = `abtrial compare ${words.join(" ")}`;
}
form.candidate.selectedIndex = Math.min(1, form.candidate.length - 1);
form.addEventListener("change", show);
show();
