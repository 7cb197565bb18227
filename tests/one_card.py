"""Makes torch believe in two CUDA cards, both of which are card 0."""

import torch
import torch.nn.parallel.distributed
from torch.overrides import TorchFunctionMode


def on_card_0(device):
    if type(device) is int:
        return 0
    names_card = isinstance(device, str | torch.device) and str(device).startswith("cuda:")
    return torch.device("cuda", 0) if names_card else device


class OnCard0(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = {k: on_card_0(v) if k == "device" else v for k, v in (kwargs or {}).items()}
        if function in (torch.Tensor.cuda, torch.Tensor.to) and len(args) > 1:
            args = (args[0], on_card_0(args[1]), *args[2:])
        return function(*args, **kwargs)


def pretend(cards=2):
    torch.cuda.is_available = lambda: True
    torch.cuda.device_count = lambda: cards


def start():
    """In a process that may start CUDA, which itself looks at every card that it is told of."""
    pretend(cards=1)
    torch.cuda.init()
    pretend()
    set_device = torch.cuda.set_device
    torch.cuda.set_device = lambda _: set_device(0)
    has_context = torch._C._cuda_hasPrimaryContext
    torch._C._cuda_hasPrimaryContext = lambda card: card == 0 and has_context(0)
    torch.nn.parallel.distributed._get_device_index = lambda *_, **__: 0
