"""How much of attention's work a mask leaves. Kernels skip the rest. Sizes may be arrays."""

from perfscope.core.ops.base import least


def visible_pairs(q_len: int, kv_len: int, *, offset: int, left: int | None, right: int | None) -> int:
    """The pairs in which query ``i`` sees the keys ``i + offset - left`` to ``i + offset + right``.

    ``None`` is no limit on that side.
    """
    up_to_right = q_len * kv_len if right is None else _keys_before(q_len, kv_len, offset + right + 1)
    return up_to_right - (0 if left is None else _keys_before(q_len, kv_len, offset - left))


def _keys_before(q_len: int, kv_len: int, shift: int) -> int:
    """The sum, over the queries ``i``, of the keys that come before position ``i + shift``."""
    first, stop = _clamped(shift, kv_len), _clamped(shift + q_len, kv_len)
    among_the_keys = (stop - first) * (first + stop - 1) // 2
    queries_past_the_end = _clamped(shift + q_len - kv_len, q_len)
    return among_the_keys + queries_past_the_end * kv_len


def _clamped(value: int, most: int) -> int:
    """Held between 0 and ``most``."""
    return least(value * (value > 0), most)
