"""The browser example: `browser.py CHROMIUM PAGE_FOLDER chat MODEL SCREENSHOT`, or `... logits MODEL`.

`logits` reads `[ids, prefill]` from standard input, and prints the logits, both as JSON.
With `plain` after it, the browser offers no optional feature, as some do not.
"""

import json
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

chromium, folder, task, model, *rest = sys.argv[1:]
files = sorted(Path(model).iterdir()) if Path(model).is_dir() else [Path(model)]
expect.set_options(timeout=120_000)

LOGITS = """async ([ids, prefill]) => {
    const { load } = await import("./load.js");
    const chat = await load([...document.querySelector("#picker").files], { exact: true });
    return JSON.stringify([...await chat.logits(new Uint32Array(ids), prefill)]);
}"""


def logits(page):
    if rest == ["plain"]:
        page.evaluate("() => { GPUSupportedFeatures.prototype.has = () => false }")
    page.evaluate("document.body.innerHTML = '<input id=picker type=file multiple>'")
    page.set_input_files("#picker", files)
    print(page.evaluate(LOGITS, json.load(sys.stdin)))


def chat(page):
    def ask(text):
        expect(page.locator("#send")).to_be_visible()
        page.fill("#input", text)
        page.press("#input", "Enter")
        return page.locator(".answer").last

    def refuses(picked, cause):
        page.set_input_files("#files", picked)
        expect(page.locator(".failed")).to_contain_text(cause)
        expect(page.locator("#send")).to_be_hidden()

    refuses([file for file in files if file.name != "config.json"], "these files are no model")
    with tempfile.TemporaryDirectory() as scratch:
        damaged = Path(scratch, "<b>é.gguf" if sys.platform != "win32" else "é.gguf")
        damaged.write_bytes(b"GGUF")
        refuses([damaged], damaged.name)
        large = Path(scratch, "large.gguf")
        with large.open("wb") as file:
            file.truncate(2_100_000_000)
        refuses([large], "2.1 GB")

    page.set_input_files("#files", files)
    expect(page.locator("#files")).to_be_enabled()
    assert page.inner_text("#model") == "Ready", page.inner_text("#log")
    page.check("#reasons")
    answer = ask("Hello!")
    expect(page.locator("#send")).to_be_visible()
    assert "tokens at" in answer.inner_text(), page.inner_text("#log")
    expect(answer.locator(".reasoning")).to_have_text("A greeting. I will greet back.")
    expect(answer.locator(".text")).to_have_text("Hello! I am a very small whale. 🐋")
    expect(ask("What do you eat?").locator(".text")).to_have_text("Krill and herring, mostly.")
    expect(page.locator("#send")).to_be_visible()
    page.screenshot(path=rest[0])

    ask("1" * 5000)
    expect(page.locator(".failed")).to_contain_text("the context is full")
    expect(page.locator("#input")).to_have_value("1" * 5000)
    answer = ask("<b>1</b>" + "1" * 3500)
    page.click("#stop")
    expect(answer.locator("footer")).to_have_text("0 tokens, stopped")
    assert page.locator("#log b").count() == 0


with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=chromium, args=["--enable-unsafe-webgpu"])
    page = browser.new_page(viewport={"width": 900, "height": 600})
    surprises = []
    page.on("pageerror", lambda error: surprises.append(error))
    page.on("console", lambda message: print(message.text, file=sys.stderr))
    # WebGPU needs a secure origin, which this is. No request leaves the browser.
    page.route("**", lambda route: route.fulfill(path=Path(folder, route.request.url.rsplit("/", 1)[1])))
    page.goto("http://localhost/index.html")
    {"chat": chat, "logits": logits}[task](page)
    assert not surprises, surprises
