"""Makes a GPT-2 with seeded weights, and finds its greedy tokens with transformers.

As a program, it writes the model that the example's own tests use:

    python tests/interop/seeded_gpt2.py cuda-tensor/examples/gpt2/tests/tiny
"""

import itertools
import json
import sys
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel

# The prompt fills more than one page of the cache, and the new tokens cross into two more.
PROMPT = "Pages of sixteen tokens, café"
NEW_TOKENS = 40
# No size is a multiple of a warp, so that the kernels' loops have ragged ends.
TINY = {"n_embd": 36, "n_head": 3, "n_layer": 2, "n_positions": 80, "vocab_size": 300}


def make_tokenizer(size: int) -> Tokenizer:
    """Every byte is a token, and pairs of bytes fill the rest of the vocabulary."""
    singles = sorted(pre_tokenizers.ByteLevel.alphabet())
    pairs = list(itertools.product(singles, repeat=2))[: size - len(singles)]
    tokens = singles + [first + second for first, second in pairs]
    tokenizer = Tokenizer(models.BPE({text: i for i, text in enumerate(tokens)}, pairs))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def save_seeded(
    folder: Path, sizes: dict[str, int]
) -> tuple[GPT2LMHeadModel, Tokenizer]:
    """With the usual small weights, a model would repeat one token whatever its cache held."""
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=None, eos_token_id=None))
    model.eval().requires_grad_(False)
    # With this seed, rounding the tiny model to bf16 changes its tokens, so a test sees the cast.
    torch.manual_seed(6)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            weight.normal_(0, 0.1)
        elif weight.dim() == 1:
            weight.normal_(1, 0.1)
        elif ".h." in name:
            weight.normal_(0, 2 / len(weight) ** 0.5)
        else:
            weight.normal_(0, 0.3)
    model.save_pretrained(folder)
    tokenizer = make_tokenizer(sizes["vocab_size"])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return model, tokenizer


def greedy(model: GPT2LMHeadModel, tokenizer: Tokenizer) -> dict[str, object]:
    prompt = torch.tensor([tokenizer.encode(PROMPT).ids])
    output = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=False,
        max_new_tokens=NEW_TOKENS,
        output_logits=True,
        return_dict_in_generate=True,
    )
    tokens = output.sequences[0, prompt.shape[1] :].tolist()
    logits = torch.cat(output.logits)
    best, second = logits.topk(2).values.T
    if (best - second).min() < 2e-4 * logits.std():
        raise ValueError("two logits are so close that rounding could swap them")
    if len(set(tokens)) < NEW_TOKENS / 2:
        raise ValueError("the tokens repeat too much to show a mistake")
    return {"tokens": tokens, "text": PROMPT + tokenizer.decode(tokens)}


def write_tiny(folder: Path) -> None:
    model, tokenizer = save_seeded(folder, TINY)
    (folder / "generation_config.json").unlink()
    expected = {"prompt": PROMPT, "f32": greedy(model, tokenizer)}
    # The example rounds only its matrices, and still computes in f32.
    for weight in model.parameters():
        if weight.dim() == 2:
            weight.copy_(weight.bfloat16())
    expected["bf16"] = greedy(model, tokenizer)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write_tiny(Path(sys.argv[1]))
