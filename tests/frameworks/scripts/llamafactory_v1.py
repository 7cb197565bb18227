"""LlamaFactory's v1 launcher, which waits for an accelerator after each step even with none."""

import torch
from llamafactory.v1 import launcher

torch.accelerator.synchronize = lambda: None
launcher.main()
