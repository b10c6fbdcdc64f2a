"""What `torch.compile` launches. Each tensor of `data` is 1 MiB."""

import torch
from harness import case, main, mark
from torch import nn
from torch.nn import functional


def data(**options):
    return torch.empty(512, 512, device="cuda", **options)


def chain(x):
    return (x.sin() * 2).relu()


@case
def pointwise_chain():
    torch.compile(chain)(data())


@case
def decorator_with_options():
    @torch.compile(mode="max-autotune", fullgraph=True)
    def function(x):
        return chain(x)

    function(data())


@case
def module_compiled_in_place():
    model = nn.Sequential(nn.Tanh(), nn.ReLU())
    model.compile()
    model(data())


@case
def switched_off():
    torch.compile(chain, disable=True)(data())


@case
def eager_backend():
    torch.compile(backend="eager")(chain)(data())


@case
def disabled_inside():
    inner = torch.compiler.disable(chain)
    torch.compile(lambda x: inner(x.cos().exp()).tanh().neg())(data())


@case
def graph_break():
    def function(x):
        y = x.sin().cos()
        y.sum().item()
        return y.exp().neg()

    torch.compile(function)(data())


@case
def product_between():
    torch.compile(lambda x: (chain(x) @ x).exp().neg())(data())


@case
def half_computed_again():
    def function(x):
        left, right = x.sin().chunk(2, dim=1)
        return (x @ left.cos()) * right

    torch.compile(function)(data())


@case
def two_results():
    torch.compile(lambda x: {"first": (y := x.sin()), "second": y.cos()})(data())


@case
def changed_input():
    torch.compile(lambda x: x.mul_(2).sin())(data())


@case
def row_reduction():
    torch.compile(lambda x: x * x.square().mean(-1, keepdim=True).rsqrt())(data())


@case
def column_reduction():
    torch.compile(lambda x: x - x.mean(0))(data())


@case
def backward():
    x = data(requires_grad=True)
    torch.compile(lambda x: x.sin().cos())(x).backward(data())


@case
def eager_backward_around():
    x = data(requires_grad=True)
    y = torch.compile(lambda x: x.sin().cos())(x.neg()).neg()
    mark()
    y.backward(data())


@case
def cross_entropy():
    targets = torch.empty(512, dtype=torch.long, device="cuda")
    torch.compile(functional.cross_entropy)(data(requires_grad=True), targets).backward()


@case
def failure_inside():
    try:
        torch.compile(lambda x: x.sin().view(3))(data())
    except RuntimeError:
        mark()
        chain(data())


def convolve(groups):
    layer = nn.Conv2d(128, 128, 3, padding=1, groups=groups, bias=False).cuda().half()
    mark()
    with torch.no_grad():
        torch.compile(layer)(torch.empty(2, 128, 16, 16, dtype=torch.half, device="cuda"))


@case
def plain_convolution():
    convolve(groups=1)


@case
def grouped_convolution():
    convolve(groups=4)


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(128, 64)
        self.layer = nn.TransformerEncoderLayer(64, 2, 128, activation="gelu", batch_first=True, norm_first=True)
        self.mixer = nn.Sequential(nn.Conv1d(32, 32, 1), nn.BatchNorm1d(32))
        self.head = nn.Linear(64, 128)

    def forward(self, tokens):
        logits = self.head(self.mixer(self.layer(self.embedding(tokens))))
        return functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())


def train(wrap):
    model = Language().cuda()
    tokens = torch.empty(8, 32, dtype=torch.long, device="cuda")
    wrapped = wrap(model)
    mark()
    for _ in range(2):
        with torch.autocast("cuda", dtype=torch.bfloat16):
            loss = wrapped(tokens)
        loss.backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad is not None and parameter.grad.is_cuda and parameter.grad.shape == parameter.shape, name


@case
def eager_training():
    train(lambda model: model)


@case
def compiled_training():
    train(torch.compile)


main()
