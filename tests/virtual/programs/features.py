"""What CUDA scripts do. Each case checks what a script can see, and the tests check what was recorded."""

import copy
import io
import math
import pickle
import threading
import warnings

import numpy as np
import torch
from harness import case, main, mark
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

GPU = torch.device("cuda:0")


def raises(kind, function):
    try:
        function()
    except kind:
        return True
    return False


def leaf(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="cuda", requires_grad=True)


@case
def ways_onto_the_gpu():
    host = torch.ones(2, 3)
    there = host.cuda()
    made = [there, host.to("cuda"), host.to(0), host.to(device=GPU, non_blocking=True), host.to(there), host.cuda(0)]
    made += [host.type_as(there), host.type(torch.cuda.FloatTensor), torch.cuda.FloatTensor(2, 3), there.new(2, 3)]
    made += [torch.tensor([1.0], device="cuda"), torch.as_tensor(np.ones(2), device=0), there.new_tensor([1])]
    made += [torch.zeros_like(host, device="cuda"), torch.arange(3, device=there.device), copy.deepcopy(there)]
    made += [torch.randn(2, device="cuda", generator=torch.Generator("cuda").manual_seed(1)), there.new_ones(2)]
    made += [nn.Linear(2, 2, device="meta").to_empty(device="cuda").weight, nn.Linear(2, 2).to(0).weight]
    made += [torch.tensor([there[0, 0], there[0, 1]], device="cuda"), torch.tensor(data=[1], device="cuda")]
    with torch.device("cuda"):
        made += [torch.ones(2), torch.tensor([1]), nn.Linear(2, 2).weight]
        assert torch.ones(2, device="cpu").is_cpu
    torch.set_default_device("cuda")
    made += [torch.rand(2), torch.empty(2, device=torch.get_default_device())]
    torch.set_default_tensor_type("torch.cuda.FloatTensor")
    made.append(torch.ones(2))
    torch.set_default_tensor_type(torch.FloatTensor)
    for number, tensor in enumerate(made):
        assert (tensor.device, tensor.is_cuda, tensor.is_meta, tensor.get_device()) == (GPU, True, False, 0), number
    assert there.cuda() is there and there.to("cuda:0") is there and there.to(GPU, copy=True) is not there
    assert there.type() == "torch.cuda.FloatTensor" and isinstance(there, torch.cuda.FloatTensor)
    assert there.to("cuda", torch.half).dtype == torch.half and there.cpu().is_cpu and there.to("cpu").is_cpu
    assert isinstance(torch.Generator(), torch.Generator) and isinstance(torch.default_generator, torch.Generator)


@case
def meta_stays_meta():
    there = torch.empty(2, device="cuda")
    with torch.device("meta"):
        layer = nn.Linear(4, 4)
        assert layer(torch.ones(2, 4)).is_meta and not layer.weight.is_cuda
    assert there.to("meta").is_meta and raises(NotImplementedError, layer.cuda)


@case
def mistakes_fail_as_on_a_gpu():
    there = torch.ones(4, 4, device="cuda")
    assert raises(RuntimeError, lambda: there + torch.ones(4, 4))
    assert raises(RuntimeError, lambda: there @ torch.ones(5, 5, device="cuda"))
    assert raises(TypeError, there.numpy) and raises(RuntimeError, lambda: there.to("cuda:1"))
    half, on_host = there.half(), torch.zeros(4, dtype=torch.long)
    assert raises(RuntimeError, lambda: half @ there) and raises(RuntimeError, lambda: nn.Linear(4, 4).cuda()(half))
    assert raises(RuntimeError, lambda: functional.conv1d(half[None], there[..., None]))
    assert raises(RuntimeError, lambda: there.gather(0, on_host[None]))
    assert raises(RuntimeError, lambda: on_host[on_host.cuda()])
    assert (there * torch.tensor(2.0)).is_cuda and there[torch.tensor([0, 1])].shape == (2, 4)


@case
def cuda_module():
    assert torch.cuda.is_available() and torch.cuda.device_count() == 1 and torch.cuda.is_bf16_supported()
    assert "H100" in torch.cuda.get_device_name() and torch.cuda.get_device_capability(0) == (9, 0)
    assert torch.cuda.get_device_properties(0).multi_processor_count == 132
    torch.manual_seed(1)
    torch.cuda.manual_seed_all(1)
    torch.cuda.set_device(0)
    start, end, stream = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True), torch.cuda.Stream()
    start.record()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream), torch.cuda.device(0), torch.cuda.nvtx.range("part"), torch.random.fork_rng():
        torch.ones(2, device="cuda").record_stream(stream)
    end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) > 0


@case
def memory():
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    big = torch.empty(1 << 30, device="cuda")
    part = big[:10]
    del big
    assert torch.cuda.memory_allocated() - before == 4 << 30
    del part
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (before, before + (4 << 30))
    assert torch.cuda.mem_get_info()[1] == torch.cuda.get_device_properties(0).total_memory


@case
def views():
    x = torch.empty(4, 6, 8, device="cuda")
    mark()
    x.view(24, 8).t()[1:3].unsqueeze(0).expand(5, -1, -1).detach().permute(2, 0, 1).unbind(0)
    x.reshape(4, 48).contiguous().float().chunk(2)[0].squeeze_()
    functional.dropout(x, 0.5, training=False)
    x[:0] + 1


@case
def copies():
    x = torch.empty(1000).pin_memory()
    assert x.is_pinned() and torch.empty(3, pin_memory=True).is_pinned() and not torch.empty(3).is_pinned()
    x.cuda(non_blocking=True).clone().cpu()
    torch.empty(500).cuda()


@case
def linear_forward_and_backward():
    x, layer = leaf(8, 16, 64), nn.Linear(64, 32).cuda()
    mark()
    layer(x).sum().backward()


@case
def tf32():
    a, images, filters = leaf(64, 64), leaf(1, 4, 8, 8), leaf(4, 4, 3, 3)
    a @ a, functional.conv2d(images, filters)
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.allow_tf32 = False
    a @ a, functional.conv2d(images, filters)
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = True


@case
def autocast_types():
    full, half = leaf(8, 8), leaf(8, 8, dtype=torch.float16)
    with torch.autocast("cuda"):
        narrow = [full @ full, torch.einsum("ij,jk", full, half), half + half, half.relu(), half[0].dot(half[0])]
        wide = [half.softmax(0), half.sum(), half.exp(), half**2, half.norm(), functional.layer_norm(half, (8,))]
        wide += [half[0].dot(full[0]), functional.cross_entropy(half, torch.zeros(8, dtype=torch.long).cuda())]
        wide += [torch.ones(2, 2) @ torch.ones(2, 2)]
        assert (
            half.sum(dtype=torch.float16).dtype == torch.float16
            and (full.double() @ full.double()).dtype == torch.double
        )
        assert raises(RuntimeError, lambda: functional.binary_cross_entropy(full, full))
        with torch.autocast("cuda", enabled=False):
            wide.append(full @ full)
    assert {tensor.dtype for tensor in narrow} == {torch.float16} and {tensor.dtype for tensor in wide} == {
        torch.float32
    }


@case
def autocast_weight_cache():
    weight, x = leaf(8, 8), torch.empty(4, 8, device="cuda", dtype=torch.float16)
    for _ in range(2):
        with torch.autocast("cuda"):
            x @ weight @ weight


def attend(*, dtype=torch.bfloat16, kv_heads=8, **options):
    q, k, v = leaf(2, 8, 128, 64, dtype=dtype), *(leaf(2, kv_heads, 128, 64, dtype=dtype) for _ in "kv")
    mark()
    output = functional.scaled_dot_product_attention(q, k, v, **options)
    output.backward(torch.empty_like(output))
    assert k.grad.shape == k.shape


@case
def attention_with_dropout():
    attend(dropout_p=0.1)


@case
def attention_grouped():
    attend(kv_heads=2, enable_gqa=True)


@case
def attention_masked():
    attend(attn_mask=torch.ones(128, 128, dtype=torch.bool, device="cuda"))


@case
def attention_float32():
    attend(dtype=torch.float32)


@case
def attention_math_on_request():
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        attend()


@case
def fused_dropout_and_norms():
    x = leaf(4, 8, 64)
    layers = nn.Sequential(nn.Dropout(0.1), nn.LayerNorm(64), nn.RMSNorm(64)).cuda()
    mark()
    layers(x).backward(torch.empty_like(x))


@case
def torch_transformer():
    model = nn.Transformer(64, 4, 1, 1, 128, batch_first=True).cuda()
    x = torch.randn(2, 16, 64, device="cuda")
    mask = nn.Transformer.generate_square_subsequent_mask(16, device="cuda")
    with torch.autocast("cuda"):
        model(x, x, tgt_mask=mask).sum().backward()
    with torch.inference_mode():
        assert model.eval()(x, x, src_key_padding_mask=torch.zeros(2, 16, dtype=torch.bool).cuda()).shape == x.shape


@case
def other_layers():
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2), nn.Dropout2d())
    net.extend([nn.Upsample(scale_factor=2), nn.ConvTranspose2d(8, 8, 2), nn.GroupNorm(2, 8), nn.AdaptiveAvgPool2d(2)])
    net.cuda()(torch.randn(2, 3, 16, 16).cuda()).mean().backward()
    lstm = nn.LSTM(8, 8, 2, batch_first=True, bidirectional=True, dropout=0.1).cuda()
    lstm(leaf(2, 3, 8))[0].sum().backward()
    packed = nn.utils.rnn.pack_padded_sequence(leaf(3, 2, 8), [3, 2])
    nn.utils.rnn.pad_packed_sequence(nn.GRU(8, 8).cuda()(packed)[0])[0].sum().backward()
    torch.jit.script(nn.Linear(8, 8)).cuda()(leaf(2, 8))
    torch.distributions.Categorical(logits=leaf(2, 5)).sample()
    torch.distributions.Normal(leaf(3), leaf(3).exp()).rsample()
    assert torch.vmap(torch.dot)(leaf(4, 3), leaf(4, 3)).is_cuda and torch.fft.rfft(leaf(8)).abs().shape == (5,)


def step(make_optimizer):
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    optimizer = make_optimizer(model.parameters())  # before the move, which must keep the parameter objects
    model.cuda()
    scaler = torch.amp.GradScaler("cuda")
    with torch.autocast("cuda"):
        loss = model(torch.ones(2, 8).cuda()).sum()
    scaler.scale(loss).backward()
    mark()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
    scaler.step(optimizer)
    scaler.update()
    assert optimizer.state[model[0].weight]["exp_avg"].is_cuda and scaler.get_scale() == 65536


@case
def default_optimizer():
    step(torch.optim.AdamW)


@case
def fused_optimizer():
    step(lambda parameters: torch.optim.AdamW(parameters, fused=True))


@case
def checkpointing():
    layer, x = nn.Sequential(nn.Linear(8, 8, bias=False), nn.Dropout(), nn.Tanh()).cuda(), leaf(4, 8)

    def block(x):
        assert x.is_cuda
        return layer(x + torch.ones(8, device=x.device))

    for reentrant in (False, True):
        with torch.autocast("cuda"):
            y = checkpoint(block, x, use_reentrant=reentrant)
        y.sum().backward()


@case
def integers_are_real():
    ids = torch.tensor([[5, 0, 7], [0, 0, 9]]).cuda()
    assert (ids != 0).sum().item() == 3 and ids[ids > 0].tolist() == [5, 7, 9] and ids.unique().tolist() == [0, 5, 7, 9]
    ids[0, 1] = 4
    ids[1].add_(1)
    assert ids[[1, 0]].cpu().numpy().tolist() == [[1, 1, 10], [5, 4, 7]] and functional.one_hot(ids).shape == (2, 3, 11)
    assert ids[0].repeat_interleave(ids[1]).shape == (12,) and torch.equal(ids, ids) and not torch.equal(ids, ids + 1)


@case
def placeholders_keep_scripts_going():
    logits = leaf(64, 100)
    loss = logits.mean()
    assert 0 < loss.item() < math.inf and f"{loss:.1f}" == "1.0" and "cuda:0" in str(logits) + f"{logits}"
    assert torch.isfinite(logits).all() and not torch.isnan(loss) and not leaf(4096, 4096).isnan().any()
    assert torch.allclose(logits, logits + 0) and np.isfinite(logits.detach().cpu().numpy()).all()
    assert 0 < len(logits[torch.rand(64, 100, device="cuda") < 0.15]) < 6400 / 4
    assert logits[:, :8].topk(2).indices.flatten().bincount().tolist() == [16] * 8
    torch.testing.assert_close(logits, logits * 1)


@case
def host_work_is_real():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(512, 512), nn.Linear(512, 512))
    nn.init.trunc_normal_(model[1].weight, std=0.02, a=-0.04, b=0.04)
    twin = copy.deepcopy(model).double()
    nn.init.zeros_(model[1].weight)
    x = torch.randn(4, 512)
    assert np.allclose(model[0](x).detach().numpy(), twin[0](x.double()).detach().numpy(), atol=1e-4)
    assert 0.02 < model[0].weight.detach().numpy().std() < 0.03 and not model[1].weight.any()
    assert 0.01 < twin[1].weight.std() < 0.03 and twin[1].weight.abs().max() <= 0.04
    source, follower = torch.ones(512, 512), nn.Linear(512, 512).requires_grad_(False)
    follower.weight.copy_(source)
    source.zero_()
    assert follower.weight.all()
    assert pickle.loads(pickle.dumps(nn.Linear(512, 512))).weight.std() > 0.02
    saved = io.BytesIO()
    torch.save(nn.Linear(512, 512).state_dict(), saved)
    assert torch.load(io.BytesIO(saved.getvalue()))["weight"].std() > 0.02
    loader = DataLoader(TensorDataset(torch.arange(12)), batch_size=4, num_workers=2, pin_memory=True)
    assert [(batch.sum().item(), batch.is_pinned()) for (batch,) in loader] == [(6, True), (22, True), (38, True)]


@case
def host_random_numbers_are_untouched():
    torch.manual_seed(0)
    torch.randperm(10, device="cuda"), torch.randn(10, device="cuda").cpu()
    drawn = torch.rand(1000, 1000)
    assert torch.equal(drawn, torch.rand(1000, 1000, generator=torch.Generator().manual_seed(0)))


@case
def loading_onto_the_gpu():
    saved = io.BytesIO()
    torch.save(nn.Linear(4, 4).state_dict(), saved)
    state = torch.load(io.BytesIO(saved.getvalue()), map_location="cuda")
    assert state["weight"].is_cuda and state["weight"].shape == (4, 4)
    nn.Linear(4, 4).cuda().load_state_dict(state)
    nn.Linear(4, 4).load_state_dict(state)
    newer_type = io.BytesIO()
    torch.save(torch.ones(2).to(torch.float8_e4m3fn), newer_type)
    assert torch.load(io.BytesIO(newer_type.getvalue()), map_location="cuda").is_cuda


@case
def gradients_cross_devices():
    host = torch.ones(3, requires_grad=True)
    (host.cuda() * 2).cpu().sum().backward()
    assert host.grad.is_cpu
    layer = nn.Linear(3, 3)
    layer(host).sum().backward()
    assert layer.cuda().weight.grad.is_cuda and layer.cpu().weight.grad.is_cpu


@case
def other_threads():
    worker = threading.Thread(target=lambda: torch.ones(2, 2).cuda().tanh())
    worker.start()
    worker.join()


@case
def cuda_graph():
    x, graph = torch.empty(8, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.sin()
    for _ in range(3):
        graph.replay()


@case
def compiled():
    @torch.compile(mode="reduce-overhead")
    def function(x):
        return x.cos()

    torch.compile(nn.Tanh())(function(torch.empty(8, device="cuda")))


@case
def compiled_modules_can_be_unwrapped():
    layer = nn.Linear(2, 2).eval()
    model = torch.compile(layer)
    model.note = "kept"
    assert model._orig_mod is layer and model.weight is layer.weight and layer.note == "kept" and not model.training
    assert list(copy.deepcopy(model).state_dict()) == ["_orig_mod.weight", "_orig_mod.bias"] and model.train().training


@case
def graphed_callables():
    layer = torch.cuda.make_graphed_callables(nn.Linear(8, 8, bias=False).cuda(), (leaf(4, 8),))
    mark()
    layer(leaf(4, 8)).sum().backward()


@case
def data_parallel():
    model = nn.DataParallel(nn.Linear(8, 8).cuda())
    mark()
    assert model(torch.ones(2, 8)).is_cuda
    assert raises(RuntimeError, lambda: nn.DataParallel(model.module, [0, 1])(torch.ones(2, 8)))


@case
def own_monitoring():
    torch.cuda.cudart().cudaProfilerStart()
    torch.cuda.memory._record_memory_history()
    profiler = torch.autograd.profiler.profile(use_device="cuda")
    assert profiler.use_device is None and torch.cuda.utilization() == 1
    with torch.autograd.profiler.emit_nvtx():
        torch.cuda.memory._dump_snapshot()


@case
def warnings_name_the_scripts_line():
    files, show = [], warnings.formatwarning
    warnings.formatwarning = lambda message, category, file, *_: files.append(file) or ""
    torch.tensor(torch.ones(2))
    warnings.formatwarning = show
    assert files == [__file__]


@case
def lstm():
    model = nn.LSTM(16, 32, 2, batch_first=True, bidirectional=True).cuda()
    mark()
    output, (hidden, cell) = model(leaf(4, 10, 16))
    assert output.shape == (4, 10, 64) and hidden.shape == cell.shape == (4, 4, 32)
    hidden.sum().backward()
    assert all(weight.grad.shape == weight.shape for weight in model.parameters())


@case
def packed_gru_under_autocast():
    model = nn.GRU(16, 32, bias=False).cuda()
    packed = nn.utils.rnn.pack_padded_sequence(leaf(5, 2, 16), [5, 2])
    mark()
    with torch.autocast("cuda"):
        output, hidden = model(packed, leaf(1, 2, 32))
    assert output.data.shape == (7, 32) and output.data.dtype == hidden.dtype == torch.float16
    output.data.sum().backward()


@case
def recurrent_cells():
    first, second = nn.LSTMCell(8, 8).cuda(), nn.GRUCell(8, 8).cuda()
    second(first(leaf(2, 8))[0]).sum().backward()
    x, state = leaf(2, 8), leaf(2, 8)
    mark()
    with torch.inference_mode():
        second(first(x, (state, state))[0], state)


@case
def other_recurrent_layers():
    for model in (nn.RNN(8, 8), nn.LSTM(8, 8, proj_size=4), nn.GRU(8, 8, 2, dropout=0.1)):
        output = model.cuda()(leaf(3, 8))[0]
        output.sum().backward()
        with torch.inference_mode():
            assert model(leaf(3, 8))[0].shape == output.shape == (3, model.proj_size or 8)


@case
def channels_last():
    layer, x = nn.Conv2d(8, 8, 3).to("cuda", memory_format=torch.channels_last), leaf(2, 8, 6, 6)
    mark()
    pixels = layer(layer(x)).permute(0, 2, 3, 1)
    assert pixels.is_contiguous()


@case
def convolution_backward():
    output = nn.Conv1d(8, 8, 3).cuda()(leaf(2, 8, 6))
    mark()
    output.backward(torch.empty_like(output))


@case
def masks_and_one_hot():
    x, mask, labels = torch.empty(4, 4).cuda(), torch.eye(4).bool().cuda(), torch.arange(2).cuda()
    mark()
    x[mask] = 0
    assert functional.one_hot(labels, 3).shape == (2, 3)


@case
def operators_without_meta_kernels():
    targets, lengths = torch.ones(2, 4, dtype=torch.long).cuda(), torch.tensor([4, 4])
    functional.ctc_loss(leaf(20, 2, 5).log_softmax(2), targets, 5 * lengths, lengths.cuda()).backward()
    torch.distributions.Beta(leaf(3).exp(), 1.0).rsample().sum().backward()
    assert raises(NotImplementedError, leaf(2, 2).to_sparse)


@case
def loaded_data_is_copied_and_integers_stay_real():
    for is_zip in (True, False):
        saved = io.BytesIO()
        torch.save([torch.arange(100), torch.ones(50)], saved, _use_new_zipfile_serialization=is_zip)
        ids, _ = torch.load(io.BytesIO(saved.getvalue()), map_location="cuda")
        assert ids[7].item() == 7


@case
def gradients_move_with_their_module():
    layer = nn.Linear(8, 8, bias=False).cuda()
    layer(leaf(2, 8)).sum().backward()
    mark()
    layer.cpu().cuda()


@case
def a_bag_from_a_huge_table():
    table, ids = torch.empty(5_000_000, 128, device="cuda"), torch.arange(1024, device="cuda").view(128, 8)
    functional.embedding_bag(ids, table, mode="sum")


@case
def complex_and_bilinear_products():
    matrix = torch.empty(4096, 4096, dtype=torch.complex64, device="cuda")
    matrix @ matrix
    rows = torch.empty(4096, 1024, device="cuda")
    functional.bilinear(rows, rows, torch.empty(512, 1024, 1024, device="cuda"))


if __name__ == "__main__":
    main()
