"""OpenAI's SDK against a server of the embedding fixture: `embeddings.py URL`."""

import json
import sys
from pathlib import Path

import openai

EXPECTED = json.loads((Path(__file__).parent.parent / "fixtures/qwen3-embedding.expected.json").read_bytes())
OPTIONS = {"base_url": f"{sys.argv[1]}/v1", "api_key": "secret", "max_retries": 0}


def check(client, name, **request):
    reply = client.embeddings.create(model="any", **request)
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(map(len, EXPECTED["tokens"]))
    for index, (item, expected) in enumerate(zip(reply.data, EXPECTED[name], strict=True)):
        assert item.index == index
        assert max(abs(a - b) for a, b in zip(item.embedding, expected, strict=True)) < 1e-3


# Without `encoding_format` the SDK asks for base64, which its own strict validation would reject.
plain = openai.OpenAI(**OPTIONS)
check(plain, "last", input=EXPECTED["texts"])
check(plain, "shortened", input=EXPECTED["tokens"], dimensions=16)
strict = openai.OpenAI(**OPTIONS, _strict_response_validation=True)
check(strict, "last", input=EXPECTED["texts"], encoding_format="float")
try:
    plain.embeddings.create(model="any", input="7" * 600)
except openai.BadRequestError as error:
    assert (error.code, error.param) == ("context_length_exceeded", "input")
else:
    raise AssertionError("a text beyond the context was embedded")
