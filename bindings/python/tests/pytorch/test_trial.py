"""The trial run on real kinds of model, and what it costs."""

import contextlib
import copy
import ctypes
import logging
import threading
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed as dist
from networks import Calling, mlp, sites
from torch import nn
from torch.profiler import ProfilerActivity, profile

import nonlin.torch as nt
from nonlin.torch._graph import Trial, memory


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def llama(**options):
    hf = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    return hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=50, initializer_range=0.5, **sizes, **options)).eval()


@pytest.mark.filterwarnings("ignore:nonlin.torch.initialize")
@pytest.mark.parametrize("look", [nt.diagnose, nt.initialize])
def test_dynamic_rope_keeps_its_length(look):
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 1e4}
    model = llama(max_position_embeddings=16, rope_parameters=rope).requires_grad_(False)
    twin, ids = copy.deepcopy(model), torch.randint(50, (1, 64))
    look(model, ids)
    assert_same(model(ids[:, :40]).logits, twin(ids[:, :40]).logits)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("look", [nt.diagnose, nt.initialize])
def test_a_key_value_cache_does_not_grow(look):
    model, ids = llama(), torch.randint(50, (1, 9))
    with torch.no_grad():
        cache = model(ids[:, :8]).past_key_values
    keys = cache.layers[0].keys.clone()
    look(model, {"input_ids": ids[:, 8:], "past_key_values": cache})
    assert cache.get_seq_length() == 8
    assert_same(cache.layers[0].keys, keys)


def test_state_lasts_from_batch_to_batch():
    def forward(self, x):
        self.calls += 1
        lengths.append(self.calls)
        return self.body(x)

    model, lengths = Calling(forward, body=mlp(nn.ReLU)), []
    model.calls = 0
    sites(model, *torch.randn(3, 4, 32))
    assert (lengths, model.calls) == ([1, 2, 3], 0)


class Forces(nn.Module):
    def __init__(self, grad_mode):
        super().__init__()
        self.energy, self.grad_mode = mlp(nn.Tanh, 1), grad_mode

    def forward(self, x):
        with self.grad_mode():
            return torch.autograd.grad(self.energy(x).sum(), x, create_graph=True)[0]


@pytest.mark.parametrize("is_leaf", [True, False])
@pytest.mark.parametrize("grad_mode", [torch.enable_grad, contextlib.nullcontext])
def test_a_model_may_differentiate_by_its_input(grad_mode, is_leaf):
    model, leaf = Forces(grad_mode), torch.randn(16, 32, requires_grad=True)
    x = leaf if is_leaf else leaf * 2
    assert {it["activation"] for it in sites(model, x, loss=lambda y, x: y.square().sum())} == {"tanh"}
    assert len(nt.initialize(model, x).layers) == 2
    assert nt.patch(Forces(torch.enable_grad), x).measurement.max_difference < 1e-6
    assert leaf.grad is None


def test_an_input_inside_a_graph_may_be_edited_in_place():
    x = torch.full((4, 32), -1.0, requires_grad=True) * 2
    assert sites(nn.Sequential(nn.ReLU(True), mlp(nn.ReLU)), x)
    assert (x == -2).all()


@pytest.mark.parametrize("look", [nt.diagnose, nt.initialize, nt.patch])
def test_an_input_keeps_its_attributes(look):
    model = Calling(lambda self, x: self.body(x * x.scales.pop()), body=mlp(nn.GELU))
    x = torch.randn(4, 32)
    x.scales = [2.0]
    look(model, x)
    assert x.scales == [2.0]


def test_a_loss_with_state_is_left_as_found():
    class Loss(nn.BatchNorm1d):
        def forward(self, output, batch):
            return super().forward(output).sum()

    loss = Loss(10)
    sites(mlp(nn.ReLU), torch.randn(4, 32), loss=loss)
    assert loss.num_batches_tracked == 0 and not loss.running_mean.any()


def test_only_the_large_weights_that_are_written_are_copied():
    model = nn.Sequential(nn.Embedding(1024, 1024, max_norm=1), *mlp(nn.ReLU, 5, 1024, 1024))
    before, one_weight = copy.deepcopy(model.state_dict()), 4 << 20
    addresses = [weight.data_ptr() for weight in model.parameters()]
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as measured:
        sites(model, torch.arange(4))
    assert [size for it in measured.events() if (size := it.self_cpu_memory_usage) >= one_weight] == [one_weight]
    assert_same(model.state_dict(), before)
    assert [weight.data_ptr() for weight in model.parameters()] == addresses


OUTSIDE_WRITES = {
    "numpy": lambda x: x.detach().numpy().fill(0),
    "array": lambda x: np.asarray(x.data[1:]).fill(0),
    "address": lambda x: ctypes.memset(x.data_ptr(), 0, 64),
}


@pytest.mark.parametrize("rows", [2, 2100])
@pytest.mark.parametrize("write", OUTSIDE_WRITES)
def test_a_weight_that_is_written_outside_torch_is_restored(write, rows):
    model = Calling(lambda self, x: OUTSIDE_WRITES[write](self.weight) or x.tanh())
    model.weight = nn.Parameter(torch.ones(rows, 2048))
    trial = Trial(model, torch.ones(4))
    trial.run(model)
    trial.repeat(model)
    assert (model.weight == 1).all()


def test_a_large_buffer_is_restored_however_it_is_written():
    model = nn.Module()
    model.table = nn.Buffer(torch.ones(5_000_000))
    address = model.table.data_ptr()
    Trial(model).run(lambda: ctypes.memset(address, 0, 64))
    assert (model.table == 1).all()


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_weights_that_are_mapped_read_only_are_not_written(tmp_path):
    np.save(tmp_path / "weight.npy", np.ones((4, 4), np.float32))
    model = nn.Linear(4, 4, bias=False)
    model.weight.data = torch.from_numpy(np.load(tmp_path / "weight.npy", mmap_mode="r"))
    assert Trial(model, torch.ones(4)).run(model).tolist() == [4] * 4


def test_a_graph_from_before_can_still_go_backward():
    model = nn.Sequential(nn.Embedding(9, 32, max_norm=1), *mlp(nn.ReLU, before=lambda width: [nn.BatchNorm1d(width)]))
    twin = copy.deepcopy(model)
    losses = [each(torch.arange(4)).sum() + each[0].weight.square().sum() for each in (model, twin)]
    sites(model, torch.arange(9))
    torch.autograd.backward(losses)
    assert_same([it.grad for it in model.parameters()], [it.grad for it in twin.parameters()])


def test_autocast_forgets_the_weights_of_the_run():
    model, x = nn.Linear(4, 4), torch.ones(4)
    with torch.autocast("cpu"):
        expected = model(x)
        assert not torch.equal(Trial(model, x).run(lambda x: (model.weight.data.mul_(2), model(x))[1]), expected)
        assert_same(model(x), expected)


def test_a_large_weight_that_is_freed_comes_back():
    model = nn.Linear(2048, 2100)
    before = model.weight.clone()
    Trial(model).run(lambda: model.weight.untyped_storage().resize_(0))
    assert model.weight.untyped_storage().nbytes() == before.nbytes
    assert_same(model.weight, before)


def test_what_cannot_be_restored_is_an_error_that_spares_the_rest():
    model = nn.BatchNorm1d(4)
    model.table = np.zeros(2)
    with pytest.raises(ValueError, match="read-only"):
        Trial(model, torch.randn(8, 4)).run(lambda x: (model(x), model.eval(), model.table.setflags(write=False)))
    assert model.training and not model.running_mean.any()


def test_a_lazy_module_stays_lazy():
    model = nn.LazyLinear(3)
    Trial(model, torch.ones(2, 5)).run(model)
    assert type(model) is nn.LazyLinear and model.has_uninitialized_params()
    assert model(torch.ones(2, 7)).shape == (2, 3)


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_buffer_is_restored(layout):
    model = nn.Module()
    model.edges = nn.Buffer(torch.eye(3).to_sparse(layout=layout))
    Trial(model).run(lambda: model.edges.mul_(2))
    assert_same(model.edges.to_dense(), torch.eye(3))


def test_a_scripted_part_is_restored():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = nn.Sequential(torch.jit._script.script(nn.BatchNorm1d(32)), *mlp(nn.ReLU))
    Trial(model, torch.randn(4, 32)).run(lambda x: (model(x), model.eval()))
    assert model[0].training and model[0].num_batches_tracked == 0 and not model[0].running_mean.any()


def test_a_compiled_model_is_restored_and_still_compiles(monkeypatch):
    monkeypatch.setattr(memory, "SMALL_MODEL_BYTES", 0)
    monkeypatch.setattr(memory, "SMALL_STORAGE_BYTES", 0)
    inner, graphs, x = mlp(nn.ReLU, 1, before=lambda width: [nn.BatchNorm1d(width)]), [], torch.randn(4, 32)
    model = torch.compile(inner, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    sites(model, x)
    nt.initialize(model, x)
    assert graphs == []
    trial = Trial(model, x)
    assert_same(trial.repeat(model), trial.repeat(model))
    assert len(graphs) == 1 and inner[1].num_batches_tracked == 0 and not inner[1].running_mean.any()


def test_what_serves_the_program_is_not_wound_back():
    model = nn.Identity()
    model.log = logging.Logger("model")
    model.writer = SimpleNamespace(worker=threading.Thread(), sent=[])
    Trial(model).run(lambda: (model.log.setLevel(logging.ERROR), model.writer.sent.append(1)))
    assert (model.log.level, model.writer.sent) == (logging.ERROR, [1])


def test_a_model_on_the_cpu_asks_nothing_of_a_gpu(monkeypatch):
    asked = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_rng_state", asked.append)
    model, x = mlp(nn.ReLU), torch.randn(8, 32)
    sites(model, x)
    nt.initialize(model, x)
    assert asked == []


def test_only_the_models_gpu_has_its_generator_restored(monkeypatch):
    states = {torch.device("cuda", index): 0 for index in range(2)}
    monkeypatch.setattr(memory.Memory, "devices", lambda self: {torch.device("cpu"), torch.device("cuda:1")})
    monkeypatch.setattr(torch.cuda, "get_rng_state", states.get)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, device: states.update({device: state}))
    Trial(nn.Identity()).run(lambda: states.update(dict.fromkeys(states, 7)))
    assert [*states.values()] == [7, 0]


@pytest.mark.parametrize("where", ["cpu", "disk"])
def test_an_offloaded_model_is_diagnosed_and_keeps_its_weights(where, tmp_path):
    accelerate = pytest.importorskip("accelerate")
    model, x = mlp(nn.ReLU, before=lambda width: [nn.BatchNorm1d(width)]).eval(), torch.randn(8, 32)
    output, expected = model(x), sites(model, x)
    accelerate.cpu_offload(model, "cpu") if where == "cpu" else accelerate.disk_offload(model, tmp_path, "cpu")
    report = nt.diagnose(model, [x])
    for key in "name", "never_active", "gradient_norm":
        assert [site[key] for site in report.sites] == [site[key] for site in expected]
    assert "offloaded" in report.unseen[0]
    with pytest.raises(ValueError, match="offloaded") as raised:
        nt.initialize(model, x)
    assert "to_empty" not in str(raised.value)
    assert all(weight.is_meta for weight in model.parameters())
    assert_same(model(x), output)


def train_wrapped(rank, folder):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    def sharded(model):
        mesh = init_device_mesh("cpu", (2,))
        fully_shard(model[0], mesh=mesh)
        return fully_shard(model, mesh=mesh)

    def trained(wrap, is_diagnosed):
        torch.manual_seed(0)
        model, x = wrap(mlp(nn.ReLU, before=lambda width: [nn.BatchNorm1d(width)])), torch.randn(8, 32) + rank
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            with torch.no_grad():
                # This leaves the outermost weights gathered.
                model(x)
            assert not is_diagnosed or len(sites(model, x, x)) == 3
            optimiser.zero_grad()
            (output := model(x)).square().mean().backward()
            optimiser.step()
        return output

    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    for wrap in nn.parallel.DistributedDataParallel, sharded:
        assert_same(trained(wrap, True), trained(wrap, False))
    memory.SMALL_MODEL_BYTES = memory.SMALL_STORAGE_BYTES = 0
    assert_same(trained(sharded, True), trained(sharded, False))
    with pytest.raises(ValueError, match="each rank would get different weights"):
        nt.initialize(nn.parallel.DistributedDataParallel(mlp(nn.ReLU)), torch.randn(8, 32))
    dist.destroy_process_group()


def test_replicated_and_sharded_models_train_as_if_never_diagnosed(tmp_path):
    torch.multiprocessing.spawn(train_wrapped, (tmp_path,), 2)
