"""Checks real vocabularies against their own libraries and llama.cpp, also after `convert`.

python scripts/check_vocabularies.py LLAMA_CPP/models

That folder, in llama.cpp's source, has vocabularies with the ids that `transformers` gave for some texts.
"""

import argparse
import json
import os
import random
import shutil
import sys
import tempfile
import unicodedata
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path

import gguf
import llama_cpp
from check_tokenizer import HOSTILE, mixed_text, tokenize
from common import build, minke
from fixtures.vocabularies import LEGACY, RARE, SIGNS, WORDS, random_texts
from huggingface_hub import hf_hub_download
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from sentencepiece import SentencePieceProcessor
from server import serving
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
from transformers.tokenization_utils_base import generate_merges

MISTRAL = Path(str(files("mistral_common") / "data"))
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
RECORDED = ["llama-spm", "llama-bpe", "qwen2", "refact", "starcoder", "deepseek-coder", "deepseek-llm"]
CONTROLS = ["<s>", "</s>", "[INST]", "[/INST]", "<|end_of_text|>", "<|start_of_role|>"]

Ids = list[list[int]]


def varied_texts() -> list[str]:
    """Slices of prose, code and CJK, and runs of the words and signs at which tokenizers differ."""
    rng = random.Random(0)
    mixed = mixed_text(rng)
    slices = [mixed[start : start + rng.randrange(1, 400)] for start in rng.sample(range(len(mixed)), 1000)]
    return slices + random_texts(2, 1000, WORDS + SIGNS + RARE + CONTROLS)


TEXTS = varied_texts()


def tiny_llama(folder: Path, vocabulary: int) -> Path:
    """A model's folder without a tokenizer."""
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    LlamaForCausalLM(LlamaConfig(vocab_size=vocabulary, **sizes)).save_pretrained(folder)
    return folder


def convert(folder: Path) -> Path:
    minke("convert", "-m", folder, "--out", folder.with_suffix(".gguf"))
    return folder.with_suffix(".gguf")


def by_minke(model: Path, texts: list[str], parse_special: bool) -> Ids:
    with serving("-m", model, "--backend", "cpu") as server:
        options = {"add_special": False, "parse_special": parse_special}
        return [server.post("/tokenize", {"content": text, **options})["tokens"] for text in texts]


def by_llama_cpp(model: Path, texts: list[str], parse_special: bool) -> Ids:
    llama = llama_cpp.Llama(str(model), vocab_only=True, verbose=False)
    return [llama.tokenize(text.encode(), add_bos=False, special=parse_special) for text in texts]


def report(what: str, texts: list[str], found: Ids, expected: Ids) -> bool:
    wrong = [text for text, ids, others in zip(texts, found, expected, strict=True) if ids != others]
    example = f", but not for {min(wrong, key=len)!a}" if wrong else ""
    print(f"{what}: the same ids for {len(texts) - len(wrong)} of {len(texts)} texts{example}", flush=True)
    return not wrong


def check_folder(folder: Path, encode: Callable[[str], list[int]], parse_special: bool) -> bool:
    """llama.cpp's count is only printed: it ignores Metaspace's schemes, and approximates some patterns."""
    expected = [encode(text) for text in TEXTS]
    converted = convert(folder)
    same = [
        report(model.name, TEXTS, by_minke(model, TEXTS, parse_special), expected)
        for model in (folder, converted)
    ]
    report(f"{converted.name} in llama.cpp", TEXTS, by_llama_cpp(converted, TEXTS, parse_special), expected)
    return all(same)


def check_with_transformers(folder: Path) -> bool:
    encode = partial(AutoTokenizer.from_pretrained(folder).encode, add_special_tokens=False)
    return check_folder(folder, encode, parse_special=True)


def check_sentencepiece(folder: Path, file: str) -> bool:
    library = SentencePieceProcessor(str(MISTRAL / file))
    shutil.copy(MISTRAL / file, tiny_llama(folder, len(library)) / "tokenizer.model")
    return check_folder(folder, library.encode, parse_special=False)


def check_as_json(folder: Path, source: Path, settings: dict[str, object]) -> bool:
    """A tokenizer.model as a tokenizer.json with the legacy normaliser, under a tokenizer_config.json."""
    library = SentencePieceProcessor(str(source / "tokenizer.model"))
    vocabulary = {library.id_to_piece(id): id for id in range(len(library))}
    scores = {piece: library.get_score(id) for piece, id in vocabulary.items()}
    rules = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    controls = [{"id": id, "content": piece, **rules} for piece, id in vocabulary.items() if id < 5]
    model = {"type": "BPE", "unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    merges = generate_merges(vocabulary, scores)
    tokenizer = LEGACY | {"added_tokens": controls, "model": model | {"vocab": vocabulary, "merges": merges}}
    (tiny_llama(folder, len(library)) / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return check_with_transformers(folder)


def check_tekken(folder: Path) -> bool:
    library = Tekkenizer.from_file(MISTRAL / "tekken_240911.json")
    shutil.copy(MISTRAL / "tekken_240911.json", tiny_llama(folder, library.n_words) / "tekken.json")
    return check_folder(folder, partial(library.encode, bos=False, eos=False), parse_special=False)


def check_granite(folder: Path) -> bool:
    # Granite 3.3 pads its vocabulary to this size.
    shutil.copy(hf_hub_download(GRANITE, "tokenizer.json"), tiny_llama(folder, 49_159))
    return check_with_transformers(folder)


def with_weights(vocabulary: Path, folder: Path, any_tokenizer: Path) -> Path:
    """A GGUF that has the tokenizer of `vocabulary`, and the weights of a tiny model."""
    keys = {
        name: key for name, key in gguf.GGUFReader(vocabulary).fields.items() if name.startswith("tokenizer.")
    }
    shutil.copy(any_tokenizer, tiny_llama(folder, len(keys["tokenizer.ggml.tokens"].data)))
    model = gguf.GGUFReader(convert(folder))
    keys |= {name: key for name, key in model.fields.items() if name.startswith("llama.")}
    writer = gguf.GGUFWriter(folder / vocabulary.name, "llama")
    for name, key in keys.items():
        writer.add_key_value(name, key.contents(), *key.types)
    for tensor in model.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / vocabulary.name


def check_recorded(model: Path, vocabulary: Path) -> bool:
    inputs = Path(f"{vocabulary}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    outputs = [list(map(int, line.split())) for line in Path(f"{vocabulary}.out").read_text().splitlines()]
    found = by_minke(model, inputs + TEXTS, parse_special=False)
    same = report(f"{model.name} against its record", inputs, found[: len(inputs)], outputs)
    # Qwen's tokenizer normalises text, and llama.cpp does not.
    texts = [unicodedata.normalize("NFC", text) for text in TEXTS] if "qwen" in vocabulary.name else TEXTS
    expected = by_llama_cpp(vocabulary, texts, parse_special=False)
    return report(f"{model.name} against llama.cpp", TEXTS, found[len(inputs) :], expected) and same


def show_growth(model: Path) -> None:
    """Prints the hostile text that takes the most CPU time, and how that grows."""

    def cpu_seconds(text: str) -> float:
        before = os.times().children_user
        tokenize(model, text)
        return os.times().children_user - before

    start_up = min(cpu_seconds("a") for _ in range(3))

    def seconds(unit: str, size: int) -> float:
        return cpu_seconds(unit * (size // len(unit.encode())) + "x") - start_up

    long, unit = max((seconds(unit, 2 << 20), unit) for unit in [*HOSTILE, "A", "Aa", "鲸A"])
    growth = long / seconds(unit, 1 << 19)
    print(f"{model.name}: 2 MB take at most {long:.2f} s, for {unit!a}: {growth:.1f} x the time of 0.5 MB")


def main(vocabularies: Path, scratch: Path) -> bool:
    llama = {"tokenizer_class": "LlamaTokenizer"}
    same = [
        check_sentencepiece(scratch / "mistral-v1", "tokenizer.model.v1"),
        check_sentencepiece(scratch / "mistral-v3", "mistral_instruct_tokenizer_240323.model.v3"),
        check_as_json(scratch / "normaliser", scratch / "mistral-v3", {}),
        check_as_json(scratch / "first", scratch / "mistral-v3", llama | {"legacy": False}),
        check_as_json(scratch / "always", scratch / "mistral-v3", llama | {"legacy": True}),
        check_tekken(scratch / "tekken"),
        check_granite(scratch / "granite"),
    ]
    models = {}
    for name in RECORDED:
        vocabulary = vocabularies / f"ggml-vocab-{name}.gguf"
        models[name] = with_weights(vocabulary, scratch / name, scratch / "mistral-v1/tokenizer.model")
        same.append(check_recorded(models[name], vocabulary))
    timed = [models[name] for name in ["llama-spm", "qwen2", "deepseek-coder"]]
    for model in [scratch / "first", scratch / "tekken.gguf", *timed]:
        show_growth(model)
    return all(same)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vocabularies", type=Path, help="the folder with llama.cpp's ggml-vocab-*.gguf")
    arguments = parser.parse_args()
    build()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(arguments.vocabularies, Path(scratch)))
