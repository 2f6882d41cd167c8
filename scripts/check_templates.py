"""Compares minke's prompts with those of `transformers`, for each chat template in a folder.

llama.cpp has many in `models/templates`. Each is served with a tokenizer in which its markup is made of
control tokens, and both the text and the token ids must be equal. When users' text spells that markup too,
the prompt must have the same control tokens.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
import urllib.error
from collections import Counter
from pathlib import Path
from typing import Any

from common import ROOT
from server import Server, serving
from tokenizers import Tokenizer
from transformers.utils.chat_template_utils import render_jinja_template

MODEL = ROOT / "tests/fixtures/llama"
MARKUP = re.compile(r"<[|｜][^<>\s'\"{}]+[|｜]>|</?(?:think|tool_call|tool_response)>|\[/?[A-Z_]{4,}\]")

PROPERTIES = {
    "city": {"type": "string", "description": 'Its name, such as "Zürich" or <Oslo>, & that\'s all'},
    "days": {"type": "integer", "description": "How many", "minimum": 1},
    "error": {"type": "number", "description": "How exact", "default": 1e-7},
    "units": {"type": "array", "description": "Which", "items": {"type": "string", "enum": ["C", "F"]}},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Looks it up", "parameters": PARAMETERS}}
    for name in ("weather", "climate")
]


def say(role: str, content: str, **more: object) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


def call(number: int) -> dict[str, Any]:
    arguments = {"units": ["C"], "city": 'Zürich "HB"\n', "days": number, "error": 2.5}
    function = {"name": "weather", "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(number: int) -> dict[str, Any]:
    return say("tool", '{"sky": "snow"}', tool_call_id=f"call0000{number}", name="weather")


SYSTEM = say("system", "Be brief.")
QUESTION = say("user", "Is it cold in Zürich?")
NEXT = say("user", " And in Oslo?\n")
CALLING = say("assistant", "", reasoning_content="I must look.", tool_calls=[call(1)])
CALLING_TWICE = say("assistant", "Wait.", tool_calls=[call(1), call(2)])
# Each conversation's messages and tools.
CASES: dict[str, tuple[list[dict[str, Any]], list[Any] | None]] = {
    "plain": ([QUESTION], None),
    "system": ([SYSTEM, QUESTION], None),
    "multi-turn": ([QUESTION, say("assistant", "Yes."), NEXT], None),
    "reasoning": ([QUESTION, say("assistant", "Yes.", reasoning_content="It is winter."), NEXT], None),
    "tools": ([SYSTEM, QUESTION], TOOLS),
    "tool loop": ([QUESTION, CALLING, result(1)], TOOLS),
    "parallel calls": (
        [QUESTION, CALLING_TWICE, result(1), result(2), say("assistant", "Yes."), NEXT],
        TOOLS,
    ),
}


def with_thinking_block(message: dict[str, Any]) -> dict[str, Any]:
    """A message with its reasoning in the only form that Mistral's templates take."""
    if "reasoning_content" not in message:
        return message
    thinking = {"type": "thinking", "thinking": message["reasoning_content"]}
    return message | {"content": [thinking, {"type": "text", "text": message["content"]}]}


def reference(source: str, messages: list[dict[str, Any]], tools: list[Any] | None) -> str | None:
    if "[THINK]" in source and "reasoning_content" not in source:
        messages = [with_thinking_block(message) for message in messages]
    settings = json.loads((MODEL / "tokenizer_config.json").read_bytes())
    tokens = {name: settings[name] for name in ("bos_token", "eos_token")}
    try:
        rendered, _ = render_jinja_template(
            [messages],
            tools,
            chat_template=source,
            add_generation_prompt=True,
            enable_thinking=True,
            **tokens,
        )
    except Exception:  # noqa: BLE001 (a template can raise anything)
        return None
    return str(rendered[0])


def compare(server: Server, tokenizer: Tokenizer, source: str, case: str) -> tuple[str, str]:
    """The outcome, and its details."""
    messages, tools = CASES[case]
    expected = reference(source, messages, tools)
    if expected is None:
        return "transformers fails", ""
    request = {"messages": messages, "tools": tools}
    try:
        text = server.post("/apply-template", request)["prompt"]
        ids = server.post("/tokenize", request)["tokens"]
    except urllib.error.HTTPError as error:
        message = json.load(error)["error"]["message"]
        if tools and not server.get("/props")["tools"]:
            return "no tools", ""
        return "drops a message" if "leaves out message" in message else "FAILS", message
    if text != expected:
        same = next((at for at, (a, b) in enumerate(zip(text, expected, strict=False)) if a != b), len(text))
        details = f"{text[same : same + 60]!r}, not {expected[same : same + 60]!r}"
        # minke writes calls into the content for a template that would lose them.
        ignores_calls = any("tool_calls" in message for message in messages) and "HB" not in expected
        return "adds lost calls" if ignores_calls else "DIFFERS", details
    if ids != tokenizer.encode(expected, add_special_tokens=False).ids:
        return "DIFFERS", "in its token ids"
    controls = tokenizer.get_added_tokens_decoder()
    markup = json.dumps("".join(token.content for token in controls.values()))[1:-1]
    spelling = json.loads(
        re.sub("rich|brief|Yes|look|Looks|snow|units", markup.replace("\\", r"\\"), json.dumps(request))
    )
    spelled_ids = server.post("/tokenize", spelling)["tokens"]
    if [id for id in spelled_ids if id in controls] != [id for id in ids if id in controls]:
        return "DIFFERS", "in its control tokens, when the messages spell some"
    return "equal", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of .jinja files")
    files = sorted(parser.parse_args().folder.glob("*.jinja"))
    counts: dict[str, Counter[str]] = {case: Counter() for case in CASES}
    faulty = set()
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(shutil.copytree(MODEL, Path(scratch) / "model"))
        config = json.loads((MODEL / "config.json").read_bytes()) | {"max_position_embeddings": 16384}
        (model / "config.json").write_text(json.dumps(config))
        for file in files:
            source = file.read_text()
            tokenizer = Tokenizer.from_file(str(MODEL / "tokenizer.json"))
            tokenizer.add_special_tokens(sorted(set(MARKUP.findall(source))))
            tokenizer.save(str(model / "tokenizer.json"))
            (model / "chat_template.jinja").write_text(source)
            with serving("--model", model, "--backend=cpu") as server:
                for case in CASES:
                    outcome, details = compare(server, tokenizer, source, case)
                    counts[case][outcome] += 1
                    if details:
                        print(f"{file.stem}, {case}: {outcome}: {details}")
                    if outcome.isupper():
                        faulty.add(file)
    for case, outcomes in counts.items():
        print(f"{case}: {', '.join(f'{count} {outcome}' for outcome, count in outcomes.most_common())}")
    print(f"{len(faulty)} of {len(files)} templates fail or differ")
    sys.exit(bool(faulty) or not files)


if __name__ == "__main__":
    main()
