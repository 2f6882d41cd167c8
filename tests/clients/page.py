"""The chat page in a browser, against the trained fixture: `page.py URL CHROMIUM SCREENSHOT`."""

import re
import sys

from playwright.sync_api import expect, sync_playwright

url, chromium, screenshot = sys.argv[1:]
expect.set_options(timeout=120_000)

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=chromium).new_page(
        viewport={"width": 900, "height": 820}
    )
    surprises = []
    page.on("pageerror", lambda error: surprises.append(error))
    page.on("dialog", lambda dialog: surprises.append(dialog.message))
    page.on("request", lambda request: request.url.startswith(url) or surprises.append(request.url))

    def ask(text):
        expect(page.locator("#send")).to_be_visible()
        page.fill("#input", text)
        page.press("#input", "Enter")
        return page.locator(".answer").last

    page.goto(url)
    expect(page.locator("#model")).to_contain_text("API key")
    expect(ask("Hello!").locator(".failed")).to_contain_text("API key")
    expect(page.locator("#input")).to_have_value("Hello!")
    page.fill("#key", "secret")
    page.press("#key", "Tab")
    expect(page.locator("#model")).to_have_text("trained · 16,384 tokens")

    page.click("#clear")
    answer = ask("Hello!")
    expect(answer.locator(".text")).to_have_text("Hello! I am a very small whale. 🐋")
    expect(answer.locator(".reasoning")).to_be_hidden()
    answer.locator("summary").click()
    expect(answer.locator(".reasoning")).to_have_text("A greeting. I will greet back.", use_inner_text=True)
    answer = ask("What do you eat?")
    expect(answer.locator(".text")).to_have_text("Krill and herring, mostly.")
    expect(answer.locator("footer")).to_have_text(
        re.compile(r"\([1-9]\d* cached\) at [\d.]+/s · answer: \d+ tokens at")
    )

    page.click("#clear")
    text = ask("Show me some Markdown.").locator(".text")
    expect(page.locator("footer")).to_contain_text("answer:")
    parts = {
        "h1": "Whales",
        "strong": "minke",
        "em": "small",
        "li code": "krill",
        "pre": "<b>not bold</b>",
        "a": "a link",
    }
    for selector, content in (parts | {"ul ol li": ["down", "up"], "td": ["minke", "8"]}).items():
        expect(text.locator(selector)).to_have_text(content)
    expect(text).to_contain_text(
        "<img src=x onerror=alert(1)> stays text, as does [this](javascript:alert(1))"
    )
    assert text.locator("img, b").count() == 0
    page.screenshot(path=screenshot)

    answer = ask("<b>1</b>" + "1" * 15_000)
    expect(answer.locator("footer")).to_have_text(re.compile(r"prompt: \d{3,} of 15\d{3} tokens"))
    expect(answer.locator("progress")).to_be_visible()
    page.click("#stop")
    expect(answer.locator("footer")).to_have_text("stopped")
    assert page.locator(".question b").count() == 0
    assert not surprises, surprises
