"""Modules whose forward pass changes them, each in its own way, and a record of all their state."""

import random
from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import nonlin.torch as nt

WIDTH = 8


class Slotted:
    __slots__ = ("calls", "first")

    def __init__(self):
        self.calls = 0


class Stateful(nn.Module):
    """Its output depends on `step(self, x)`, which changes the module."""

    def __init__(self, step, buffers=(), **attributes):
        super().__init__()
        self.step = step
        for name, value in attributes.items():
            self.register_buffer(name, value) if name in buffers else setattr(self, name, value)

    def forward(self, x):
        return x * (1 + 0.01 * self.step(self, x))


def count(self, x):
    self.calls += 1
    return self.calls


def count_within(self, x):
    self.seen["rows"].append(len(x))
    self.helper.recent.append(x.detach())
    self.helper.sizes.add(len(self.helper.sizes))
    self.order.move_to_end(next(iter(self.order)))
    self.pair[0][0] += 1
    self.slotted.calls += 1
    self.slotted.first = x.detach()
    return len(self.seen["rows"]) + self.slotted.calls + self.pair[0][0] + next(iter(self.order))


def scale_from_first_batch(self, x):
    if not self.is_set:
        self.scale.data.copy_(1 / x.detach().std(0).clamp(min=0.1))
        self.is_set = True
    return self.scale


def rebind_data(self, x):
    self.scale.data = self.scale.data * 0.9
    return self.scale


def write_in_place(self, x):
    with torch.no_grad():
        torch._foreach_add_([self.scale], 1)
        torch.add(self.view, 1, out=self.view)
    return self.scale.clone() + self.whole.sum()


def join_graph(self, x):
    self.mean.add_(x.mean(0))
    return self.mean.detach().clone()


def grow(self, x):
    self.table.resize_(len(self.table) + 100).fill_(1)
    self.cached = torch.cat([self.cached, x.detach()[0]])
    return len(self.table) / 100 + len(self.cached)


def make_lazily(self, x):
    if not hasattr(self, "made"):
        self.made = nn.LayerNorm(WIDTH)
        self.register_buffer("first", x.detach()[0].clone(), persistent=False)
        self.register_forward_pre_hook(lambda module, args: args[0] * 1.5)
        self.scale.requires_grad_().register_hook(lambda gradient: gradient * 2)
        del self.unused
    return self.made(self.first) * self.scale


def change_flags(self, x):
    self.train(not self.training)
    self.scale.grad = self.scale.grad.add_(1) if self.training else None
    self.scale.grad = torch.ones(WIDTH) if self.scale.grad is None else self.scale.grad
    self.scale.requires_grad_(False)
    self.scale.note = "seen"
    return self.training


def draw(self, x):
    own = torch.rand((), generator=self.torchs) + self.numpys.random() + self.pythons.random() + self.legacy.rand()
    return own + random.random() + np.random.randn() + torch.rand(())


def write_array(self, x):
    self.counts += 1
    self.flags.append(1)
    return float(self.counts.sum()) + len(self.flags)


class CountsBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, x, counts):
        context.counts = counts
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        context.counts.add_(1)
        return gradient, None


def write_in_backward(self, x):
    return CountsBackward.apply(x, self.counts) + self.counts


def write_in_gradient_hook(self, x):
    def count_gradient(gradient):
        self.counts.add_(1)

    if x.requires_grad:
        x.register_hook(count_gradient)
    return self.counts


def with_gradient():
    scale = nn.Parameter(torch.ones(WIDTH))
    scale.grad = torch.ones(WIDTH)
    return scale


def pruned():
    layer = nn.Linear(WIDTH, WIDTH)
    prune.l1_unstructured(layer, "weight", 0.3)
    return layer


def tied():
    first, second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second)


def hooked_to_an_outside_module():
    layer, norm = nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH, affine=False)
    layer.register_forward_hook(lambda module, args, y: norm(y) + norm.running_mean + layer.bias)
    return layer


def ones():
    return nn.Parameter(torch.ones(WIDTH))


PARTS = {
    "counter": lambda: Stateful(count, calls=0),
    "containers": lambda: Stateful(
        count_within,
        seen=defaultdict(list),
        helper=SimpleNamespace(recent=deque(maxlen=2), sizes=set()),
        order=OrderedDict.fromkeys(range(5)),
        pair=([0],),
        slotted=Slotted(),
    ),
    "first batch": lambda: Stateful(scale_from_first_batch, scale=ones(), is_set=False),
    "rebound data": lambda: Stateful(rebind_data, scale=ones()),
    "in place": lambda: Stateful(write_in_place, scale=ones(), whole=(whole := torch.zeros(9)), view=whole[3:]),
    "joins the graph": lambda: Stateful(join_graph, ["mean"], mean=torch.zeros(WIDTH)),
    "view joins the graph": lambda: Stateful(join_graph, ["mean"], mean=torch.zeros(2, WIDTH)[1]),
    "growing": lambda: Stateful(grow, ["table", "cached"], table=torch.zeros(1), cached=torch.zeros(0)),
    "made lazily": lambda: Stateful(make_lazily, scale=ones(), unused=1),
    "flags": lambda: Stateful(change_flags, scale=with_gradient()),
    "generators": lambda: Stateful(
        draw,
        torchs=torch.Generator(),
        numpys=np.random.default_rng(0),
        pythons=random.Random(0),
        legacy=np.random.RandomState(0),
    ),
    "arrays": lambda: Stateful(write_array, counts=np.zeros(3), flags=bytearray()),
    "backward": lambda: Stateful(write_in_backward, counts=torch.zeros(1)),
    "gradient hook": lambda: Stateful(write_in_gradient_hook, counts=torch.zeros(1)),
    "batch norm": lambda: nn.BatchNorm1d(WIDTH),
    "dropout": lambda: nn.Dropout(0.1),
    "spectral norm": lambda: parametrizations.spectral_norm(nn.Linear(WIDTH, WIDTH)),
    "old spectral norm": lambda: nn.utils.spectral_norm(nn.Linear(WIDTH, WIDTH)),
    "pruned": pruned,
    "tied": tied,
    "hooked": hooked_to_an_outside_module,
    "block": lambda: nt.FeedForward(WIDTH),
    "linear": lambda: nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU()),
}


class Cache:
    def __init__(self):
        self.rows, self.total = [], torch.zeros(WIDTH)


class Model(nn.Module):
    """It also writes to each of its inputs."""

    def __init__(self, parts):
        super().__init__()
        self.embedding = nn.Embedding(20, WIDTH, max_norm=1)
        self.body = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(True), *(PARTS[name]() for name in parts))

    def forward(self, ids, cache, notes):
        x = self.embedding(ids.add_(1)) + cache.total.add_(0.1)
        cache.rows.append(x.detach())
        notes.append(len(notes))
        return self.body(x + len(cache.rows) + len(notes))


def model_and_batch(parts):
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    return Model(parts), {"ids": torch.arange(12), "cache": Cache(), "notes": []}


def described(it, with_ids=True, seen=None):
    """Everything that an object holds, as plain data."""
    seen = {} if seen is None else seen
    if isinstance(it, int | float | str | bytes | type | None):
        return it
    if id(it) in seen:
        return seen[id(it)][0]
    seen[id(it)] = len(seen), it
    parts = [getattr(it, name, None) for name in Slotted.__slots__] if isinstance(it, Slotted) else []
    if isinstance(it, torch.Tensor):
        parts = [it.detach().clone().numpy().tobytes(), *it.shape, *it.stride(), it.requires_grad, it.is_leaf]
        parts += [it.grad if it.is_leaf else None]
        parts += [it._version, len(it._backward_hooks or ()), it.untyped_storage().nbytes()] if with_ids else []
    elif isinstance(it, dict):
        parts = [*(it if with_ids else ()), *it.values()]
    elif isinstance(it, list | tuple | deque | bytearray):
        parts = list(it)
    elif isinstance(it, set):
        parts = sorted(it)
    elif isinstance(it, np.ndarray):
        parts = [it.tobytes()]
    elif isinstance(it, torch.Generator):
        parts = it.get_state().tolist()
    elif isinstance(it, np.random.Generator):
        parts = [repr(it.bit_generator.state)]
    elif isinstance(it, np.random.RandomState):
        parts = [it.get_state()[1].tobytes(), *it.get_state()[2:]]
    elif isinstance(it, random.Random):
        parts = [repr(it.getstate())]
    if not callable(it) or isinstance(it, nn.Module):
        parts += [part for pair in getattr(it, "__dict__", {}).items() for part in pair]
    return type(it).__name__, with_ids and id(it), [described(part, with_ids, seen) for part in parts]


def process_state():
    numpys = np.random.get_state()
    modes = torch.is_grad_enabled(), torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()
    return torch.get_rng_state().tolist(), random.getstate(), numpys[1].tolist(), numpys[2:], modes
