"""The four kinds of users' table follow one rule, so each is put through the same ways of saving it."""

import pytest

from perfscope.collectors.prices import read_prices
from perfscope.core.catalogue import find_gpu
from perfscope.core.errors import InputError
from perfscope.core.reading.numbers import BLANKS
from perfscope.core.text import decode_text
from perfscope.datasets import from_csv
from perfscope.surrogate.history import read_history


def prices(path):
    (offer,) = read_prices(path).offers
    return offer.available, offer.price_per_gpu_hour


def gpu(path):
    card = find_gpu(str(path))
    return card.dram_bytes_per_s / 1e9, card.peak("fp32") / 1e12


def own(path):
    (row,) = from_csv(path).to_dict("records")
    return row["rows"], row["time_s"]


def history(path):
    (row,) = read_history(path)
    return row.params["TILE"], row.time_s


# Each kind's header, and the cells that come before a whole number, a fraction and a note.
KINDS = {
    prices: (["gpu", "available", "price", "note"], ["l4"]),
    gpu: (["name", "bw_gbs", "fp32_tflops", "note"], ["X"]),
    own: (["op", "gpu", "dtype", "cols", "rows", "time_s", "note"], ["softmax", "l4", "fp16", "8"]),
    history: (["mode", "TILE", "time_s", "note"], ["row"]),
}


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8", name="table.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def table(kind, *, between=",", whole="6000", fraction="66.9", note="", form="{header}\n{row}\n"):
    header, start = KINDS[kind]
    return form.format(header=between.join(header), row=between.join([*start, whole, fraction, note]))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "way",
    [
        {},
        {"between": ";", "whole": "6.000", "fraction": "66,9"},
        {"between": ";", "whole": "6\u00a0000", "fraction": "66,90 ", "note": "a, b"},
        {"between": "\t", "whole": "6000.0", "fraction": "6.690E+01"},
        {"between": " , ", "whole": '"6,000"', "fraction": "'66.9"},
        {"note": '"two\nlines, with ""quotes"""'},
        {"between": ";", "form": "\ufeffsep=;\r\nOur figures;;\r\n\r\n{header}\r\n;;\r\n{row}\r\n\r\nFrom the lab\r\n"},
        {"form": "# {header}\n# checked twice\n{row}"},
        {"form": "# was: x,{header}\n{header}\n{row}\n{header}\n"},
        {"form": "```csv\n{header}\n{row}\n```\n"},
        {"between": "|", "form": "|{header}|\n|--|--|\n|{row}|\n", "note": "x"},
    ],
)
def test_a_table_is_read_however_it_was_saved(saved, kind, way):
    assert kind(saved(table(kind, **way))) == pytest.approx((6000, 66.9))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("way", "said"),
    [
        (
            {"between": ";", "fraction": "1.250"},
            r"(line 2|fp32_tflops).*'1.250' is ambiguous: it may mean 1.25 or 1250",
        ),
        ({"fraction": '"1,250"'}, "may mean 1.25 or 1250"),
        ({"fraction": "66,9", "note": "x"}, "line 2 does not have the header's . cells, but .. Quote"),
        ({"fraction": "#DIV/0!"}, "'#DIV/0!'"),
        ({"form": "{header},note\n{row},\n"}, "two columns for 'note'"),
    ],
)
def test_a_doubt_is_named(saved, kind, way, said):
    with pytest.raises(InputError, match=said):
        kind(saved(table(kind, **way)))


def test_every_kind_knows_the_same_blanks(saved):
    for blank in map(str.upper, BLANKS):
        assert prices(saved(table(prices, whole=blank)))[0] is None
        assert history(saved(table(history, fraction=blank)))[1] is None
        assert gpu(saved(f"like,bw_gbs\nl4,{blank}\n")) == gpu(saved("like\nl4\n"))
        assert own(saved(table(own, note=blank).replace("note", "power_w")))[0] == 6000


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("like,bw_gbs\nh100,6.000\n", "bw_gbs: '6.000' is ambiguous"),
        ('like = "h100"\nbw_gbs = 3.350\n', "If you mean 3350"),
        ("bw_gbs;fp32_tflops\n936.2;66,9\n", "mixes decimal points"),
        ("like,bw_gbs\nh100,6 TB/s\n", "unit that the key names"),
        ("like,bw_gbs\nh100,6000\nl4,400\n", "one row under its header, not 2"),
    ],
)
def test_a_doubtful_gpu_file_is_refused(saved, text, said):
    with pytest.raises(InputError, match=said):
        gpu(saved(text))


def test_a_gpu_file_may_repeat_its_units(saved):
    card = find_gpu(str(saved("Like;BW (GB/s);TDP (W);mem_gb;Compute capability\nl4;1.008,5 GB/s;72 W;24GiB;8,9\n")))
    figures = (card.dram_bytes_per_s, card.power_limit_w, card.memory_bytes, card.compute_capability)
    assert figures == (1008.5e9, 72, 24 * 2**30, "8.9")


def test_what_programs_write_with_three_decimals_is_read(saved):
    assert history(saved(table(history, fraction="1.250"))) == (6000, 1.25)
    assert gpu(saved('{"bw_gbs": 1555, "fp32_tflops": 19.492}')) == pytest.approx((1555, 19.492))


def test_parameters_follow_the_decimal_mark_of_the_times(saved):
    assert history(saved(table(history, whole='"1,2"')))[0] == "1,2"
    assert history(saved(table(history, between=";", whole="0,5", fraction="3")))[0] == 0.5
    with pytest.raises(InputError, match=r"line 2, column tile: '1\.024' is ambiguous"):
        history(saved(table(history, between=";", whole="1.024", fraction="3")))


def test_a_spreadsheets_total_is_no_measurement(saved):
    with pytest.raises(InputError, match="line 4 is a total"):
        read_history(saved("TILE,time_s\n1,2\n2,3\nTotal,5\n"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_every_form_of_unicode_is_read(encoding):
    assert decode_text("l4;0,5 €\r\nx\r".encode(encoding)) == "l4;0,5 €\nx\n"


def test_a_windows_code_page_is_read_where_no_number_depends_on_it(saved):
    text = table(prices, between=";", whole="6\u00a0000", fraction="66,9", note="Zürich")
    assert prices(saved(text, "cp1252")) == (6000, 66.9)
    for kind, fraction in ((prices, "66.9 €"), (history, "66.9 µs")):
        with pytest.raises(InputError, match=r"line 2.*Save the file as UTF-8"):
            kind(saved(table(kind, fraction=fraction), "cp1252"))
