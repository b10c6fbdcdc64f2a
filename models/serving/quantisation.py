"""How a model's weights are stored, and the type in which they are multiplied."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from perfscope.core.errors import InputError
from perfscope.core.ops import DType

Part = Literal["attention", "mlp", "experts"]
_EVERY_PART: frozenset[Part] = frozenset({"attention", "mlp", "experts"})


@dataclass(frozen=True)
class Quantisation:
    name: str
    storage: DType
    """A type as wide as the stored weights."""
    weight_bytes: float
    """With the usual share of scales."""
    weight_only: bool
    """The weights are widened as they are read, and the arithmetic has 16 bits."""
    parts: frozenset[Part] = _EVERY_PART
    fp8_cache: bool = False

    @property
    def measured(self) -> bool:
        """The runs that the constants come from have fp8 models, and models with only their experts in 4 bits."""
        if self.weight_only:
            return self.name == "w4a16" and self.parts == {"experts"}
        return self.name == "fp8"


SCHEMES = {
    scheme.name: scheme
    for scheme in (
        Quantisation("fp8", "fp8", 1, weight_only=False),
        Quantisation("int8", "int8", 1, weight_only=False),
        Quantisation("fp4", "fp4", 4.5 / 8, weight_only=False),
        Quantisation("w8a16", "fp8", 1, weight_only=True),
        Quantisation("w4a16", "fp4", 4.25 / 8, weight_only=True),
    )
}
_ALIASES = {"nvfp4": "fp4", "w8a8": "int8", "int4": "w4a16", "awq": "w4a16", "gptq": "w4a16", "mxfp4": "w4a16"}
_BY_BITS = {(8, "float"): "fp8", (8, "int"): "int8", (4, "float"): "fp4"}
_IGNORE_KEYS = ("ignore", "modules_to_not_convert", "exclude_modules", "ignored_layers")
_NOT_A_MATRIX = re.compile(r"vis(ion|ual)|norm|router|gate$|bias|mtp")
_NEXT_STEP = f"Say which it is most like with --quantization: {', '.join(SCHEMES)} or none."


def scheme_named(name: str) -> Quantisation | None:
    """``None`` for ``none``."""
    key = _ALIASES.get(name.lower(), name.lower())
    if key != "none" and key not in SCHEMES:
        raise InputError(f"{name[:40]!r} is not a quantization. Use {', '.join([*SCHEMES, *_ALIASES])} or none.")
    return SCHEMES.get(key)


def scheme_of(config: Mapping[str, Any], layers: int) -> Quantisation:
    """From a checkpoint's ``quantization_config``."""
    method = str(config.get("quant_algo") or config.get("quant_method") or "unnamed").lower()
    name = _name_of(method, config)
    if name is None:
        raise InputError(f"its quantization, {method[:40]}, is not one that perfscope models. {_NEXT_STEP}")
    ignored = [str(entry) for key in _IGNORE_KEYS if isinstance(config.get(key), list) for entry in config[key]]
    parts = frozenset(part for part in _EVERY_PART if not _is_ignored(part, ignored, layers))
    return replace(
        SCHEMES[name],
        parts=frozenset({"experts"}) if method == "mxfp4" else parts,
        fp8_cache=bool(config.get("kv_cache_scheme") or config.get("kv_cache_quant_algo")),
    )


def _name_of(method: str, config: Mapping[str, Any]) -> str | None:
    if method in ("fp8", "fbgemm_fp8", "nvfp4", "mxfp4"):
        return _ALIASES.get(method, "fp8")
    if method in ("awq", "gptq", "auto-round"):
        return _weight_only(config.get("bits", 4))
    groups = config.get("config_groups")
    if method != "compressed-tensors" or not isinstance(groups, Mapping) or len(groups) != 1:
        return None
    (group,) = groups.values()
    if not isinstance(group, Mapping) or not isinstance(weights := group.get("weights"), Mapping):
        return None
    if not isinstance(inputs := group.get("input_activations"), Mapping):
        return _weight_only(weights.get("num_bits"))
    kind = (weights.get("num_bits"), weights.get("type"))
    return next((name for key, name in _BY_BITS.items() if key == kind and inputs.get("num_bits") == key[0]), None)


def _weight_only(bits: Any) -> str | None:
    return f"w{bits:.0f}a16" if bits in (4, 8) else None


def _is_ignored(part: Part, entries: list[str], layers: int) -> bool:
    """Whether the entries, which are names or patterns, leave this part alone in most layers."""
    ignored_layers = set()
    for entry in entries:
        if _part_of(entry) == part:
            one_layer = re.search(r"layers\\?\.(\d+)", entry)
            if one_layer is None:
                return True
            ignored_layers.add(one_layer[1])
    return len(ignored_layers) > layers / 2


def _part_of(entry: str) -> Part | None:
    if _NOT_A_MATRIX.search(entry.rstrip("$*.")):
        return None
    if "attn" in entry or "attention" in entry:
        return "attention"
    if "shared_expert" in entry:
        return "mlp"
    return "experts" if "experts" in entry else None
