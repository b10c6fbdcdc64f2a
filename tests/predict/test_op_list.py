import json

import pytest

from perfscope import Op, PerfscopeError
from perfscope.workflows.forecasting.op_list import Entry, entries_of_arguments, read_entries

OPS = [
    {"op": "matmul", "m": 8, "n": 16, "k": 32, "dtype": "fp16", "count": 3},
    {"op": "softmax", "rows": 4, "cols": 9, "dtype": "fp32"},
]
LINES = "\n".join(map(json.dumps, OPS))


@pytest.mark.parametrize(
    "content",
    [
        LINES.encode(),
        f"\ufeff# a comment\r\n\r\n{LINES}\n\n# the end".replace("\n{", "\r\n{").encode(),
        LINES.encode("utf-16"),
        f"```json\n// pasted from a page\n{LINES}\n```".replace(": ", ":\u00a0").encode(),
        json.dumps(OPS, indent=2).encode(),
        LINES.replace('"m": 8', '"m": 8.0').replace('"n": 16', '"n": "16"').encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "ops").write_bytes(content)
    first, second = read_entries(tmp_path / "ops")
    assert (first.op.flops, first.count, second.op.cols) == (2 * 8 * 16 * 32, 3, 9)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "has no ops"),
        (LINES[:-5], "line 2: not JSON"),
        (f"{LINES}\n\n7", "line 4: 7 is not an op"),
        ("[" * 10**5, "too deep"),
        ("PK\x03\x04", "spreadsheet"),
    ],
    ids=["empty", "cut off", "a number", "deep", "zip"],
)
def test_a_bad_file_names_its_line(tmp_path, content, problem):
    (tmp_path / "ops").write_text(content)
    with pytest.raises(PerfscopeError, match=problem):
        read_entries(tmp_path / "ops")


@pytest.mark.parametrize(
    ("words", "options", "fields"),
    [
        ("matmul 1 2 3", {"batch": 4}, {"m": 1, "n": 2, "k": 3, "batch": 4, "dtype": "bf16"}),
        (
            "conv2d 3 64 224x112 7 stride=2",
            {"batch": 8, "dtype": "fp32"},
            {
                "batch": 8,
                "in_channels": 3,
                "out_channels": 64,
                "size": [224, 112],
                "kernel": [7, 7],
                "stride": [2, 2],
                "dtype": "fp32",
            },
        ),
        (
            "attention 4 1 2048 32 128 causal=true",
            {},
            {"batch": 4, "q_len": 1, "kv_len": 2048, "heads": 32, "head_dim": 128, "causal": True, "dtype": "bf16"},
        ),
        ("matmul 1x2x3", {}, {"m": 1, "n": 2, "k": 3, "dtype": "bf16"}),
        ("kernel 1e9 2e6", {}, {"flops": 1e9, "bytes": 2e6}),
    ],
)
def test_ops_from_words(words, options, fields):
    assert entries_of_arguments(words.split(), options) == [Entry(Op.from_dict({"op": words.split()[0], **fields}))]


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("matmul 1 2", "takes M N K"),
        ("gemm 1 2 3", "is not an op"),
        ("matmul 1 2 4,096", "whole number. See"),
        ("softmax 8 8 op=matmul", "takes ROWS COLS"),
        ("attention 1 512 512 8 64 window=128", "needs causal"),
    ],
)
def test_bad_words(words, problem):
    with pytest.raises(PerfscopeError, match=problem):
        entries_of_arguments(words.split(), {})


def test_a_label_stays_text_and_a_pair_may_have_a_comma():
    (entry,) = entries_of_arguments(["conv2d", "1", "3", "8", "32,16", "3", "name=12"], {})
    assert (entry.name, entry.op.size) == ("12", (32, 16))


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("perfscope.workflows.forecasting.op_list.MAX_FILE_BYTES", 1 << 20)
    (tmp_path / "ops").write_text(LINES + " " * (1 << 20))
    with pytest.raises(PerfscopeError, match=r"at most 1 MB\. Merge"):
        read_entries(tmp_path / "ops")
