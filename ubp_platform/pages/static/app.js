// Every page works without this. It keeps an audience's count up to date, and fills in what was pending.
const counted = document.querySelector("form[data-counts]");
let timer, latest = 0;

function later(milliseconds) {
  clearTimeout(timer);
  timer = setTimeout(update, milliseconds);
}

function complain(text) {
  const notice = Object.assign(document.createElement("p"), { className: "notice bad", role: "alert", textContent: text });
  document.getElementById("result").replaceChildren(notice);
}

async function update() {
  const turn = ++latest, upload = counted?.elements.upload, fields = counted && new FormData(counted);
  if (upload?.files[0]?.size > upload?.dataset.maxBytes) {
    fields.delete("upload");
    fields.set("refused", `That file is larger than the limit of ${upload.dataset.maxBytes / 1e6} MB.`);
  }
  let page;
  try {
    const answer = await (counted ? fetch("/audiences", { method: "POST", body: fields }) : fetch(location.href));
    page = new DOMParser().parseFromString(await answer.text(), "text/html");
  } catch {
    return counted ? complain("The app cannot be reached, so there is no count.") : later(5000);
  }
  if (turn !== latest) return;
  if (counted && !page.getElementById("result")) return complain((page.querySelector("main") ?? page.body).textContent);
  // The parts of two versions never stand on one page.
  if (!counted && page.getElementById("version")?.textContent !== document.getElementById("version").textContent) return location.reload();
  for (const old of document.querySelectorAll("[data-pending], [data-live]")) {
    const fresh = page.getElementById(old.id);
    if (fresh && old.isConnected && !fresh.isEqualNode(old)) old.replaceWith(fresh);
  }
  if (counted) {
    upload.value = "";  // its ids are in the form now
    // So that a reload, or a link, has the filters. An address cannot hold a list.
    const typed = [...new FormData(counted)].filter(([name, value]) => name !== "upload" && (value || name.startsWith("among.")));
    if (!document.querySelector("#seeds input")) history.replaceState(null, "", `/audiences?${new URLSearchParams(typed)}`);
    const count = document.getElementById("count");
    document.getElementById("said").textContent = count ? `${count.textContent} customers` : "";
  }
  if (document.querySelector("[data-pending]")) later(1500);
}

counted?.addEventListener("input", (event) => {
  if (event.target.name === "name") return;
  latest++;
  later(250);
});
counted?.elements.name.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  counted.querySelector("button[value=save]").click();
});
// On going back, a browser fills in the form again, which may not be what the page has counted.
addEventListener("pageshow", () => {
  if (counted && performance.getEntriesByType("navigation")[0].type !== "navigate") later(0);
});
document.addEventListener("submit", (event) => {
  if (event.target.dataset.confirm && !confirm(event.target.dataset.confirm)) event.preventDefault();
});
if (document.querySelector("[data-pending]")) later(1000);
