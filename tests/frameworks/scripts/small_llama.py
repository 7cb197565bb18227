"""small_llama.py FOLDER: writes a Llama with random weights, whose tokens are ASCII characters."""

import sys

import tokenizers
import torch
import transformers

tokens = ["<pad>", "<s>", "</s>", "<unk>", "\n", *map(chr, range(32, 127))]
characters = tokenizers.models.BPE(
    {token: i for i, token in enumerate(tokens)}, [], unk_token="<unk>"
)
transformers.PreTrainedTokenizerFast(
    tokenizer_object=tokenizers.Tokenizer(characters),
    pad_token="<pad>",
    bos_token="<s>",
    eos_token="</s>",
    unk_token="<unk>",
).save_pretrained(sys.argv[1])

torch.manual_seed(1)
config = transformers.LlamaConfig(
    vocab_size=len(tokens),
    hidden_size=128,
    intermediate_size=192,
    num_hidden_layers=2,
    num_attention_heads=4,
    max_position_embeddings=4096,
    initializer_range=0.1,  # large enough that the next token depends on the context
    pad_token_id=0,
)
transformers.LlamaForCausalLM(config).save_pretrained(sys.argv[1])
