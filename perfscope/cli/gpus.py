"""``perfscope gpus``."""

from typing import Annotated

import typer

from perfscope.cli.output import JsonFlag, print_json, printable

_PEAKS = ("fp64", "fp32", "tf32_tc", "fp16_tc", "fp8_tc")


def gpus(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[GPU]...", help="Ids, names, short forms or specification files.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the GPU catalogue, or show the named GPUs."""
    import msgspec

    from perfscope.core.catalogue import catalogue, find_gpu

    cards = [find_gpu(name) for name in names] if names else catalogue()
    if as_json:
        print_json({"gpus": msgspec.to_builtins(cards)})
        return
    print(f"{'':46}{'dense peak, TFLOP/s':>30}")
    print(
        f"{'id':<20}{'CC':>5}{'SMs':>5}{'GB':>5}{'GB/s':>6}{'W':>5}" + "".join(f"{p[:4].strip('_'):>6}" for p in _PEAKS)
    )
    for card in cards:
        print(
            f"{printable(card.id):<20}{card.compute_capability or '-':>5}{_figure(card.sm_count, 1):>5}"
            f"{_figure(card.memory_bytes, 2**30):>5}{_figure(card.dram_bytes_per_s, 1e9):>6}"
            f"{_figure(card.power_limit_w, 1):>5}"
            + "".join(f"{_figure(card.peak_flops_per_s.get(pipe), 1e12):>6}" for pipe in _PEAKS)
        )


def _figure(value: float | None, unit: float) -> str:
    if value is None:
        return "-"
    return f"{value / unit:.0f}" if value >= 10 * unit else f"{value / unit:.2g}"
