"""The sizes of a decoder-only language model: all that its cost depends on."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from perfscope.models.serving.quantisation import Part, Quantisation


class AttentionLayers(NamedTuple):
    """The layers whose attention is alike."""

    layers: int
    kv_heads: int
    window: int = 0
    """How many of the latest tokens these layers see and keep; 0 for all."""


class Experts(NamedTuple):
    """The mixture-of-experts layers, which send each token through ``top_k`` of ``total`` MLPs."""

    layers: int
    total: int
    top_k: int
    width: int
    shared_width: int = 0
    """Of the experts that every token passes through, together."""


class Latent(NamedTuple):
    """Multi-head latent attention, which caches one compressed vector a token for all heads."""

    query_rank: int
    """0 if queries are not compressed."""
    kv_rank: int
    rope_dim: int
    value_dim: int


class Projection(NamedTuple):
    """One GPU's part of a weight matrix, which the model has ``layers`` times."""

    part: Part | None
    """``None`` for the matrices that quantisation leaves alone."""
    layers: int
    inputs: int
    outputs: int


@dataclass(frozen=True, kw_only=True)
class LanguageModel:
    name: str
    model_type: str
    hidden: int
    heads: int
    head_dim: int
    """Of queries and keys."""
    attention: tuple[AttentionLayers, ...]
    mlp_width: int
    gated: bool
    vocabulary: int
    tied: bool
    """Whether the output layer shares the embedding's weights."""
    norms: int = 2
    """Passes over the hidden state to normalise it, in each layer."""
    parallel_blocks: bool = False
    """Attention and the MLP read the same input, so their outputs are summed across GPUs once."""
    learned_positions: int = 0
    max_positions: int | None = None
    experts: Experts | None = None
    latent: Latent | None = None
    dtype: Literal["fp16", "bf16"] = "bf16"
    quantisation: Quantisation | None = None
    notes: tuple[str, ...] = ()
    """What the config holds that forecasts leave out."""

    @property
    def layers(self) -> int:
        return sum(group.layers for group in self.attention)

    @property
    def dense_layers(self) -> int:
        return self.layers - (self.experts.layers if self.experts else 0)

    @property
    def parameters(self) -> int:
        """Without biases and the scales of norms, which are about a thousandth of a model at most."""
        matrices = sum(one.layers * one.inputs * one.outputs for one in self.projections(1))
        return matrices + self.expert_parameters + self.embedding_parameters

    @property
    def active_parameters(self) -> int:
        """Those that one token passes through."""
        if self.experts is None:
            return self.parameters
        unused_experts = self.experts.total - self.experts.top_k
        return self.parameters - self.expert_parameters // self.experts.total * unused_experts

    @property
    def expert_parameters(self) -> int:
        """Of the routed experts. Each has three matrices: gate, up and down."""
        if self.experts is None:
            return 0
        return 3 * self.experts.layers * self.experts.total * self.experts.width * self.hidden

    @property
    def embedding_parameters(self) -> int:
        vocabulary_tables = 1 if self.tied else 2
        return (vocabulary_tables * self.vocabulary + self.learned_positions) * self.hidden

    @property
    def mlp_branches(self) -> int:
        """How many projections an MLP starts with: up, and in a gated one the gate as well."""
        return 2 if self.gated else 1

    def splits_across(self, gpus: int) -> bool:
        """Engines give each GPU whole heads, and copy key heads only if there are too few to share out."""
        kv_heads = [group.kv_heads for group in self.attention]
        return self.heads % gpus == 0 and all(max(heads, gpus) % min(heads, gpus) == 0 for heads in kv_heads)

    def cached_per_token(self, group: AttentionLayers, gpus: int) -> int:
        """The elements that one of these layers keeps on each GPU."""
        if self.latent:
            return self.latent.kv_rank + self.latent.rope_dim
        return 2 * per_gpu(group.kv_heads, gpus) * self.head_dim

    def projections(self, gpus: int) -> list[Projection]:
        """The layers' matrices on one of ``gpus`` GPUs, fused as engines fuse them, without the routed experts."""
        found = self._attention_projections(gpus)
        mlps = [(self.dense_layers, self.mlp_width)]
        if self.experts:
            router = Projection(None, self.experts.layers, self.hidden, self.experts.total)
            found.append(router)
            mlps.append((self.experts.layers, self.experts.shared_width))
        for layers, width in mlps:
            found.append(Projection("mlp", layers, self.hidden, self.mlp_branches * per_gpu(width, gpus)))
            found.append(Projection("mlp", layers, per_gpu(width, gpus), self.hidden))
        return [one for one in found if one.layers and one.inputs and one.outputs]

    def _attention_projections(self, gpus: int) -> list[Projection]:
        heads = per_gpu(self.heads, gpus)
        queries = heads * self.head_dim
        if (latent := self.latent) is None:
            fused_qkv = [
                Projection("attention", group.layers, self.hidden, queries + self.cached_per_token(group, gpus))
                for group in self.attention
            ]
            return [*fused_qkv, Projection("attention", self.layers, queries, self.hidden)]
        compress = (self.hidden, latent.query_rank + latent.kv_rank + latent.rope_dim)
        expand_queries = (latent.query_rank or self.hidden, queries)
        expand_keys_and_values = (latent.kv_rank, heads * (self.head_dim - latent.rope_dim + latent.value_dim))
        output = (heads * latent.value_dim, self.hidden)
        shapes = (compress, expand_queries, expand_keys_and_values, output)
        return [Projection("attention", self.layers, *shape) for shape in shapes]


def per_gpu(size: int, gpus: int) -> int:
    """One GPU's part, rounded up."""
    return -(-size // gpus)
