"""ask_vllm.py MODEL COMMAND...: starts vLLM's server, asks it for tokens, and then kills its second
worker in the middle of an answer. It writes down what it saw."""

import json
import subprocess
import sys
import time
from pathlib import Path

import greedy
import psutil
import requests
import transformers

URL = "http://127.0.0.1:8000"


def wait_until_healthy():
    while server.poll() is None:
        try:
            return requests.get(f"{URL}/health").raise_for_status()
        except requests.ConnectionError:
            time.sleep(0.2)
    sys.exit("The server did not start.")


def complete(prompt, length, stream=False):
    request = {"prompt": prompt, "max_tokens": length, "stream": stream}
    request |= {"temperature": 0, "ignore_eos": True, "return_token_ids": True}
    return requests.post(f"{URL}/v1/completions", json=request, stream=stream)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


server = subprocess.Popen(sys.argv[2:])
wait_until_healthy()
choices = complete(greedy.PROMPTS, greedy.LENGTH).json()["choices"]

processes = [psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)]
(victim,) = [each for each in processes if "Worker_TP1" in " ".join(each.cmdline())]
lines = complete(greedy.PROMPTS[0], 4000, stream=True).iter_lines()
next(lines)
# The pause lets the first worker reach a collective. Otherwise vLLM might end it between two.
victim.suspend()
time.sleep(2)
victim.kill()
deadline = time.monotonic() + 60
while any(map(is_alive, processes)) and time.monotonic() < deadline:
    time.sleep(0.1)

seen = {
    "tokens": [choice["token_ids"] for choice in choices],
    "expected": greedy.tokens_of(transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])),
    "victim": victim.pid,
    "survivors": [each.cmdline() for each in processes if is_alive(each)],
}
Path("seen.json").write_text(json.dumps(seen))
for each in filter(is_alive, processes):
    each.kill()
