"""The FLOPs, least bytes and precision of PyTorch operators, worked out from their arguments alone.

Unknown is better than wrong: a rule that lacks something it needs gives no answer. docs/analyse/operators.md has the
conventions.
"""

from perfscope.collectors.operators.registry import operator_row, work_of
from perfscope.collectors.operators.tensors import TensorArg
from perfscope.collectors.operators.work import UNRECORDED, Work

__all__ = ["UNRECORDED", "TensorArg", "Work", "operator_row", "work_of"]
