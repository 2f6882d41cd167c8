// A conversation over /v1/chat/completions. It lives only in this tab.

import { element, markdown } from "./markdown.js";

const [log, form, input, send, stop, clear, effort, key, model, tray, files, attach] =
  "log form input send stop clear effort key model tray files attach".split(" ").map((id) => document.getElementById(id));
const CUTS = {
  max_tokens: "cut off at the server's limit",
  context_full: "the context is full",
  repetition: "cut off because it kept repeating itself",
};

let messages = [];
let running = null;

async function call(path, options = {}) {
  const response = await fetch(path, { ...options, headers: key.value ? { authorization: `Bearer ${key.value}` } : {} });
  if (response.ok) return response;
  key.hidden &&= response.status !== 401;
  throw new Error(response.status === 401 ? "Enter the server's API key above." : (await response.json()).error.message);
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let held = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection was lost.");
    const events = (held + value).split("\n\n");
    held = events.pop();
    for (const data of events.map((event) => event.slice("data: ".length))) {
      if (data === "[DONE]") return;
      yield JSON.parse(data);
    }
  }
}

function summary({ timings, stop_detail }) {
  const speed = (value) => (value ? ` at ${value.toFixed(1)}/s` : "");
  const prompt = `prompt: ${timings.cache_n + timings.prompt_n} tokens (${timings.cache_n} cached)${speed(timings.prompt_per_second)}`;
  const answer = `answer: ${timings.predicted_n} tokens${speed(timings.predicted_per_second)}`;
  return [prompt, answer, CUTS[stop_detail]].filter(Boolean).join(" · ");
}

// Changes the log, and follows its end unless the reader has scrolled away.
function following(change) {
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  change();
  if (atEnd) log.scrollTop = log.scrollHeight;
}

function attachImage(url) {
  const label = "Remove this image";
  const onclick = (event) => (event.preventDefault(), event.target.remove());
  tray.append(element("input", [], { type: "image", src: url, alt: label, title: label, onclick }));
}

// Takes the images among pasted, dropped or chosen files.
async function take(event, list) {
  const images = [...list].filter((file) => file.type.startsWith("image/") && !attach.hidden);
  if (images.length) event.preventDefault();
  for (const file of images) {
    const reader = new FileReader();
    reader.readAsDataURL(file);
    await new Promise((done) => (reader.onloadend = done));
    if (reader.result) attachImage(reader.result);
  }
  files.value = "";
}

async function ask(question, images) {
  const view = document.getElementById("answer").content.firstElementChild.cloneNode(true);
  const [progress, details, reasoning, text, footer] =
    ["progress", "details", ".reasoning", ".text", "footer"].map((part) => view.querySelector(part));
  const history = messages;
  const parts = [...images.map((url) => ({ type: "image_url", image_url: { url } })), { type: "text", text: question }];
  const asked = { role: "user", content: parts };
  const answer = { role: "assistant", content: "" };
  let frame = 0;
  const draw = () => {
    frame = 0;
    following(() => text.replaceChildren(...markdown(answer.content)));
  };

  const shown = images.map((src) => element("img", [], { src, alt: "Your image" }));
  log.append(element("article", [...shown, question], { className: "question" }), view);
  footer.textContent = "waiting";
  log.scrollTop = log.scrollHeight;
  try {
    const request = { messages: [...history, asked], reasoning_effort: effort.value, stream: true, return_progress: true };
    const response = await call("v1/chat/completions", { method: "POST", body: JSON.stringify(request), signal: running.signal });
    for await (const chunk of chunks(response)) {
      if (chunk.error) throw new Error(chunk.error.message);
      const { delta } = chunk.choices[0];
      if (chunk.prompt_progress) {
        const { total, cache, processed } = chunk.prompt_progress;
        Object.assign(progress, { max: total, value: processed, hidden: processed === total });
        footer.textContent = `prompt: ${processed} of ${total} tokens (${cache} cached)`;
      }
      if (delta.reasoning_content) {
        details.hidden = false;
        following(() => reasoning.append(delta.reasoning_content));
      }
      if (delta.content) {
        answer.content += delta.content;
        frame ||= requestAnimationFrame(draw);
      }
      if (chunk.timings) footer.textContent = summary(chunk);
    }
  } catch (error) {
    const stopped = error.name === "AbortError";
    footer.textContent = stopped ? "stopped" : error.message;
    footer.classList.toggle("failed", !stopped);
    // A question that got no answer goes back into the input box.
    if (!answer.content && history === messages) {
      input.value ||= question;
      for (const url of images) attachImage(url);
    }
  }
  progress.hidden = true;
  draw();
  if (answer.content) history.push(asked, answer);
}

async function describe() {
  const props = await (await call("props")).json();
  model.textContent = `${props.model} · ${props.context_length.toLocaleString("en")} tokens`;
  attach.hidden = !props.images;
  effort.value = props.defaults.reasoning ? props.defaults.reasoning_effort : "none";
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const question = input.value;
  const images = [...tray.children].map((image) => image.src);
  if (running || !(question.trim() || images.length)) return;
  tray.replaceChildren();
  running = new AbortController();
  input.value = "";
  send.hidden = true;
  stop.hidden = false;
  await ask(question, images);
  running = null;
  send.hidden = false;
  stop.hidden = true;
  input.focus();
});
input.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});
attach.addEventListener("click", () => files.click());
files.addEventListener("change", (event) => take(event, files.files));
input.addEventListener("paste", (event) => take(event, event.clipboardData.files));
document.addEventListener("dragover", (event) => attach.hidden || event.preventDefault());
document.addEventListener("drop", (event) => take(event, event.dataTransfer.files));
stop.addEventListener("click", () => running?.abort());
clear.addEventListener("click", () => {
  running?.abort();
  messages = [];
  log.replaceChildren();
  input.focus();
});

const introduce = () => describe().catch((error) => (model.textContent = error.message));
key.addEventListener("change", introduce);
introduce();
