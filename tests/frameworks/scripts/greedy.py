"""The prompts for vLLM, and the tokens that transformers gives for them in one process."""

import torch

PROMPTS = [[1, 40, 41, 17, 63], [1, 9, 77], [1, *range(20, 60)]]
LENGTH = 48


@torch.no_grad()
def tokens_of(model):
    answers = []
    for prompt in PROMPTS:
        tokens = list(prompt)
        for _ in range(LENGTH):
            tokens.append(model(torch.tensor([tokens])).logits[0, -1].argmax().item())
        answers.append(tokens[len(prompt) :])
    return answers
