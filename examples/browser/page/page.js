import { load } from "./load.js";
import { Answer } from "./minke.js";

const $ = (id) => document.getElementById(id);
let chat = null;
let isStopped = false;

function add(className, textContent) {
  return $("log").appendChild(Object.assign(document.createElement("article"), { className, textContent }));
}

/** Runs `work` with the controls disabled, since the WebAssembly module takes one call at a time. Shows any error in the log. */
async function exclusively(work) {
  $("files").disabled = $("send").hidden = true;
  try {
    await work();
  } catch (error) {
    add("failed", error.message).scrollIntoView();
  }
  $("files").disabled = false;
  $("send").hidden = !chat;
  $("stop").hidden = true;
}

async function open(files) {
  chat?.free();
  chat = null;
  $("log").replaceChildren();
  $("model").textContent = "Loading…";
  try {
    chat = await load(files);
  } finally {
    $("model").textContent = chat ? "Ready" : "No model";
  }
  $("input").focus();
}

async function ask(question) {
  chat.ask(question, $("reasons").checked, Math.random() * 2 ** 32);
  $("input").value = "";
  $("stop").hidden = isStopped = false;
  add("question", question);
  const view = $("log").appendChild($("answer").content.firstElementChild.cloneNode(true));
  const [progress, reasoning, text, footer] = view.querySelectorAll("progress, .reasoning, p, footer");

  let answer = new Answer();
  let start;
  while (!answer.is_over) {
    answer = await chat.step(answer, isStopped).catch((error) => {
      progress.hidden = true;
      throw error;
    });
    if (answer.tokens) start ??= performance.now();
    progress.hidden = answer.tokens > 0 || answer.is_over;
    reasoning.hidden = !answer.reasoning;
    reasoning.textContent = answer.reasoning;
    text.textContent = answer.text;
    view.scrollIntoView(false);
  }
  const speed = answer.tokens > 1 ? ` at ${((answer.tokens * 1000) / (performance.now() - start)).toFixed(1)}/s` : "";
  footer.textContent = `${answer.tokens} tokens${speed}${isStopped ? ", stopped" : answer.is_cut_off ? ", cut off" : ""}`;
  answer.free();
}

// A click empties the file input, so that picking the same files again also fires `change`.
$("files").onclick = ({ target }) => void (target.value = "");
$("files").onchange = ({ target }) => target.files.length && exclusively(() => open([...target.files]));
$("stop").onclick = () => (isStopped = true);
$("form").onsubmit = (event) => {
  event.preventDefault();
  if (!$("send").hidden && $("input").value.trim()) exclusively(() => ask($("input").value));
};
$("input").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("form").requestSubmit();
};
