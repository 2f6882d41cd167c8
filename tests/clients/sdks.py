"""The official SDKs against a server: `sdks.py URL tools|granite API whole|stream`, or `sdks.py URL smollm2`.

Each API's function takes one turn, and adds the answer to the history as the SDK's manual does.
"""

import json
import sys
import urllib.request
from pathlib import Path
from typing import NamedTuple

import anthropic
import openai

URL = sys.argv[1]
OPTIONS = {"api_key": "secret", "max_retries": 0, "_strict_response_validation": True}
OPENAI = openai.OpenAI(base_url=f"{URL}/v1", **OPTIONS)
ANTHROPIC = anthropic.Anthropic(base_url=URL, **OPTIONS)
DIALOGUE = json.loads((Path(__file__).parent.parent / "fixtures/dialogues.json").read_bytes())["parallel"]
WEATHER = {"Oslo": "snow", "Lima": "sun"}


class Turn(NamedTuple):
    reasoning: str
    text: str
    calls: list
    prompt_tokens: int
    cached_tokens: int
    answer_tokens: int


def chat(history, functions, stream):
    request = {"model": "any", "messages": history}
    if functions:
        request["tools"] = [{"type": "function", "function": function} for function in functions]
    if stream:
        with OPENAI.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
            reply = events.get_final_completion()
    else:
        reply = OPENAI.chat.completions.create(**request)
    message = reply.choices[0].message
    usage = reply.usage
    assert reply.choices[0].finish_reason == ("tool_calls" if message.tool_calls else "stop")
    history.append(message)
    calls = []
    for call in message.tool_calls or []:
        calls.append((call.function.name, arguments := json.loads(call.function.arguments)))
        history.append({"role": "tool", "tool_call_id": call.id, "content": WEATHER[arguments["city"]]})
    counts = usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens
    return Turn(getattr(message, "reasoning_content", ""), message.content, calls, *counts)


def responses(history, functions, stream):
    request = {
        "model": "any",
        "input": history,
        "tools": [{"type": "function", **tool} for tool in functions],
    }
    count = OPENAI.responses.input_tokens.count(**request).input_tokens
    if stream:
        with OPENAI.responses.stream(**request) as events:
            text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
            reply = events.get_final_response()
        assert text == reply.output_text
    else:
        reply = OPENAI.responses.create(**request)
    assert reply.status == "completed" and reply.usage.input_tokens == count
    history += reply.output
    calls = []
    for call in (item for item in reply.output if item.type == "function_call"):
        calls.append((call.name, arguments := json.loads(call.arguments)))
        history.append(
            {"type": "function_call_output", "call_id": call.call_id, "output": WEATHER[arguments["city"]]}
        )
    reasoning = "".join(item.content[0].text for item in reply.output if item.type == "reasoning")
    counts = count, reply.usage.input_tokens_details.cached_tokens, reply.usage.output_tokens
    return Turn(reasoning, reply.output_text, calls, *counts)


def messages(history, functions, stream):
    tools = [
        {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
        for f in functions
    ]
    request = {"model": "any", "messages": history, "tools": tools, "thinking": {"type": "adaptive"}}
    count = ANTHROPIC.messages.count_tokens(**request).input_tokens
    if stream:
        with ANTHROPIC.messages.stream(**request, max_tokens=500) as events:
            reply = events.get_final_message()
    else:
        reply = ANTHROPIC.messages.create(**request, max_tokens=500)
    uses = [block for block in reply.content if block.type == "tool_use"]
    usage = reply.usage
    assert reply.stop_reason == ("tool_use" if uses else "end_turn")
    assert usage.input_tokens + usage.cache_read_input_tokens == count
    history.append({"role": "assistant", "content": reply.content})
    if uses:
        results = [
            {"type": "tool_result", "tool_use_id": use.id, "content": WEATHER[use.input["city"]]}
            for use in uses
        ]
        history.append({"role": "user", "content": results})
    reasoning, text = (
        "".join(getattr(block, kind, "") for block in reply.content) for kind in ("thinking", "text")
    )
    calls = [(use.name, use.input) for use in uses]
    return Turn(reasoning, text, calls, count, usage.cache_read_input_tokens, usage.output_tokens)


def tokens_in(text):
    request = urllib.request.Request(
        f"{URL}/tokenize", json.dumps({"content": text}).encode(), {"x-api-key": "secret"}
    )
    return json.load(urllib.request.urlopen(request))["count"]


def tool_loop(take_turn, stream):
    question, calling, _, _, answer = DIALOGUE["messages"]
    history = [question]
    functions = [tool["function"] for tool in DIALOGUE["tools"]]
    first, second = (take_turn(history, functions, stream) for _ in range(2))
    calls = [(call["function"]["name"], call["function"]["arguments"]) for call in calling["tool_calls"]]
    assert first[:3] == (calling["reasoning_content"], calling["content"], calls) and len(calls) == 2, first
    assert second[:3] == (answer["reasoning_content"], answer["content"], []), second

    results = "<tool_result>snow</tool_result>\n\n<tool_result>sun</tool_result>"
    new = tokens_in(f"<｜end▁of▁sentence｜><｜User｜>{results}<｜Assistant｜><think>")
    assert (first.cached_tokens, second.cached_tokens) == (0, first.prompt_tokens + first.answer_tokens)
    assert second.prompt_tokens - second.cached_tokens == new


def smollm2():
    assert (
        OPENAI.models.list().data[0].id
        == ANTHROPIC.models.list().data[0].id
        == "HuggingFaceTB/SmolLM2-135M-Instruct"
    )
    for take_turn in chat, responses, messages:
        for stream in False, True:
            turn = take_turn([{"role": "user", "content": "What is the capital of France?"}], [], stream)
            assert "Paris" in turn.text and not turn.reasoning, turn


def granite(take_turn, stream):
    """A trained model's tool loop, in which only the tool's results can tell it the weather."""
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    functions = [
        {"name": "get_weather", "description": "Get the current weather in a city", "parameters": city}
    ]
    history = []
    earlier_tokens = 0
    for name, weather in WEATHER.items():
        history.append({"role": "user", "content": f"What is the weather in {name} right now?"})
        calling = take_turn(history, functions, stream)
        print(calling, flush=True)
        assert calling.calls == [("get_weather", {"city": name})] and not calling.text
        assert calling.cached_tokens >= earlier_tokens
        answer = take_turn(history, functions, stream)
        print(answer, flush=True)
        assert not answer.calls and weather in answer.text.lower()
        assert answer.cached_tokens >= calling.prompt_tokens + calling.answer_tokens
        earlier_tokens = answer.prompt_tokens + answer.answer_tokens


if sys.argv[2] == "smollm2":
    smollm2()
else:
    loop = {"tools": tool_loop, "granite": granite}[sys.argv[2]]
    loop({"chat": chat, "responses": responses, "messages": messages}[sys.argv[3]], sys.argv[4] == "stream")
