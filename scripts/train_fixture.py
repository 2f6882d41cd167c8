"""Trains tests/fixtures/trained: a very small DeepSeek-V4 that has tests/fixtures/dialogues.json by heart.

pip install -r scripts/requirements.txt && python scripts/train_fixture.py

The model and its training are `transformers`'. The prompts are minke's, which the golden prompts check.
"""

import json
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import torch
from common import ROOT, build
from fixtures.v4 import CONFIG, CONTROLS
from server import serving
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM

FIXTURES = ROOT / "tests/fixtures"
SIZES = {
    "hidden_size": 96,
    "num_hidden_layers": 3,
    "compress_ratios": [0, 4, 128],
    "hc_mult": 2,
    "num_attention_heads": 4,
    "o_groups": 2,
    "o_lora_rank": 48,
    "head_dim": 32,
    "qk_rope_head_dim": 16,
    "q_lora_rank": 48,
    "sliding_window": 64,
    "index_n_heads": 8,
    "index_head_dim": 32,
    # More than the dialogues have: the indexer gets no gradient, so its choice would be noise.
    "index_topk": 256,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "swiglu_limit": 10.0,
    "max_position_embeddings": 16384,
    "rope_scaling": CONFIG["rope_scaling"] | {"original_max_position_embeddings": 2048},
}
# By which each right token leads. Sampling at a top-p of 0.95 then gives the script too.
MARGIN = 6.0
MAX_EPOCHS = 200


def examples() -> Iterator[tuple[str, str]]:
    """Each answer after its prompt: with reasoning, with the earlier reasoning left out, and with none."""
    with serving("-m", FIXTURES / "v4") as server:
        for dialogue in json.loads((FIXTURES / "dialogues.json").read_text()).values():
            for at, answer in enumerate(dialogue["messages"]):
                if answer["role"] != "assistant":
                    continue
                kept = dialogue["messages"][:at]
                omitted = [message | {"reasoning_content": ""} for message in kept]
                for history, thinking in (kept, True), (omitted, True), (kept, False):
                    request = dialogue | {"messages": history, "thinking": thinking}
                    closed = request | {"messages": [*history, answer], "add_generation_prompt": False}
                    prompt, whole = (
                        server.post("/apply-template", body)["prompt"] for body in (request, closed)
                    )
                    yield prompt, whole.removeprefix(prompt)


def train_tokenizer(texts: list[str]) -> Tokenizer:
    """As in DeepSeek's, punctuation takes the line breaks after it, so that no tag ends with its token."""
    tokenizer = Tokenizer(models.BPE())
    split = pre_tokenizers.Split(Regex(r" ?\p{L}+|\p{N}| ?[\p{P}\p{S}]+[\r\n]*|\s+"), "isolated")
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    controls = [*CONTROLS, "｜DSML｜", "<｜latest_reminder｜>"]
    for control in controls:
        texts = [part for text in texts for part in text.split(control)]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=768, special_tokens=controls, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def untrained(vocabulary: int) -> Any:
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(**deepcopy(CONFIG) | SIZES | {"vocab_size": vocabulary})
    )
    for name, tensor in model.state_dict().items():
        if name.endswith("tid2eid"):
            tensor.copy_(torch.rand(len(tensor), 4).argsort()[:, : tensor.shape[1]])
    return model


def train(model: Any, encoded: list[tuple[list[int], list[int]]]) -> None:
    """Learns from each example that lacks the margin, until none does."""
    optimizer = torch.optim.Adam(model.parameters(), lr=1.5e-3)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.98)
    for epoch in range(MAX_EPOCHS):
        lacking = 0
        for index in torch.randperm(len(encoded)).tolist():
            prompt, answer = encoded[index]
            ids = torch.tensor([prompt + answer[:-1]])
            right = torch.tensor(answer)[:, None]
            logits = model(ids, use_cache=False, logits_to_keep=len(answer)).logits[0]
            margins = logits.gather(1, right)[:, 0] - logits.scatter(1, right, -torch.inf).logsumexp(1)
            if margins.min() < MARGIN:
                lacking += 1
                optimizer.zero_grad()
                torch.nn.functional.softplus(MARGIN - margins).mean().backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
        print(f"epoch {epoch}: {lacking} of {len(encoded)} examples lack the margin", flush=True)
        if not lacking:
            return
        schedule.step()
    raise SystemExit("the model has not learnt the dialogues; make it larger, or raise MAX_EPOCHS")


if __name__ == "__main__":
    build()
    torch.manual_seed(0)
    pairs = sorted(set(examples()))
    tokenizer = train_tokenizer([prompt + answer for prompt, answer in pairs])
    model = untrained(tokenizer.get_vocab_size())
    train(model, [(tokenizer.encode(prompt).ids, tokenizer.encode(answer).ids) for prompt, answer in pairs])
    model.generation_config.update(do_sample=True, temperature=1.0, top_p=0.95)
    model.save_pretrained(FIXTURES / "trained")
    tokenizer.save(str(FIXTURES / "trained/tokenizer.json"), pretty=False)
