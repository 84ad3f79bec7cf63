// Connects the theme button, the filter and the charts to the page.
function themeSwitch(button) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (root.style.colorScheme ? root.style.colorScheme === "dark" : system.matches);
  function changed() {
    button.textContent = isDark() ? "Light theme" : "Dark theme";
    colours.clear();
    dispatchEvent(new Event("themechange"));
  }
  button.addEventListener("click", () => {
    root.style.colorScheme = isDark() ? "light" : "dark";
    changed();
  });
  system.addEventListener("change", changed);
  button.hidden = false;
  changed();
}

root.classList.add("running");
themeSwitch(document.getElementById("theme"));
if (document.getElementById("filter")) findingsFilter(document.getElementById("filter"));

const charts = JSON.parse(document.getElementById("charts").textContent);
// Before any other chart can claim them, the bands take their tints.
for (const view of charts.timeline.views) for (const band of view.bands) tintOf(view.title, band.label, band.role);
for (const [id, chart] of Object.entries({ timeline: timelineChart, segments: segmentChart, ranks: rankChart })) {
  const section = document.getElementById(id);
  if (!section) continue;
  const show = chart(section);
  const picker = section.querySelector("select");
  picker?.addEventListener("change", () => show(charts[id].views[picker.selectedIndex]));
  show(charts[id].views[picker?.selectedIndex ?? 0]);
}
