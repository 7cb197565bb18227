"""update_vllm.py trainer|server MODEL: a DDP job trains the model, and its rank 0 broadcasts the
weights to a vLLM engine in another job. Each writes down the tokens that its weights give."""

import json
import sys
from pathlib import Path

import greedy
import torch
import torch.distributed as dist
import transformers
from vllm import LLM, SamplingParams
from vllm.distributed.utils import stateless_init_torch_distributed_process_group


def join(rank):
    """The trainer is rank 0 of this group, and the engine's two workers follow."""
    return stateless_init_torch_distributed_process_group("127.0.0.1", 29600, rank, 3, "gloo")


class Receiver:
    """vLLM mixes this into its workers."""

    def receive_weights(self, shapes):
        group = join(1 + self.rank)
        for name, shape in shapes.items():
            group.broadcast(weight := torch.full(shape, torch.nan), 0).wait()
            self.model_runner.model.load_weights([(name, weight)])
        group.barrier().wait()
        group.shutdown()


def train(model):
    dist.init_process_group("gloo")
    replica = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(dist.get_rank())
    for tokens in torch.randint(5, 100, (3, 4, 32)):
        optimizer.zero_grad()
        replica(tokens, labels=tokens).loss.backward()
        optimizer.step()
    if dist.get_rank() == 0:
        group = join(0)
        for weight in model.state_dict().values():
            group.broadcast(weight, 0).wait()
        group.barrier().wait()
        group.shutdown()
        Path("trainer.json").write_text(json.dumps(greedy.tokens_of(model)))
    dist.destroy_process_group()


def serve(model):
    engine = LLM(
        model.name_or_path,
        tensor_parallel_size=2,
        dtype="float32",
        enforce_eager=True,
        enable_prefix_caching=False,
        worker_extension_cls="update_vllm.Receiver",
    )

    def generate():
        sampling = SamplingParams(temperature=0, max_tokens=greedy.LENGTH, ignore_eos=True)
        answers = engine.generate([{"prompt_token_ids": each} for each in greedy.PROMPTS], sampling)
        return [answer.outputs[0].token_ids for answer in answers]

    before = generate()
    shapes = {name: list(weight.shape) for name, weight in model.state_dict().items()}
    engine.collective_rpc("receive_weights", args=(shapes,))
    Path("server.json").write_text(json.dumps({"before": before, "after": generate()}))


if __name__ == "__main__":
    role = {"trainer": train, "server": serve}[sys.argv[1]]
    role(transformers.AutoModelForCausalLM.from_pretrained(sys.argv[2]))
