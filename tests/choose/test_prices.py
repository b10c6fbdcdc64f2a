"""Every price here is made up."""

import pytest

from perfscope.collectors.prices import read_prices
from perfscope.core.errors import InputError

CSV = "gpu,price_per_hour\nh100-sxm,4.44\nl4,0.5\n"


@pytest.fixture
def read(tmp_path):
    def reader(content, name="prices.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_prices(tmp_path / name)

    return reader


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (CSV, "prices.csv"),
        (CSV.replace("\n", "\r\n").encode("utf-16"), "prices.txt"),
        ("\ufeffsep=;\nOur quotes\n\nGPU;Price (EUR/h)\nNVIDIA H100 80GB HBM3;4,44 €\n;\nL4;0,500 €\n", "prices.csv"),
        ("| GPU type | $/hr |\n|---|---|\n| h100 | $4.44/hr |\n| l4 | $.50 |\n", "prices.md"),
        ("gpu,price,gpus,notes\n# old,1\nh100,35.52,8,\nl4,0.5\n", "prices.csv"),
        ("gpu\tprice per GPU hour\tgpus\nh100\t4.44\t8\nl4\t0.5\t\n", "prices.tsv"),
        ("gpu,cost\n8x H100,35.52\nl4,0.5\n", "prices.csv"),
        ('{"h100": 4.44, "l4": "0.50"}', "prices.json"),
        (
            '{"currency": "USD", "prices": [{"gpu": "h100", "pricePerHour": 4.44}, {"gpu": "l4", "price": 0.5}]}',
            "p.json",
        ),
        ("h100 = 4.44\nl4 = 0.5\n", "prices"),
        ('[[gpu]]\nname = "h100"\nprice = 4.44\n[[gpu]]\nname = "l4"\nprice = 0.5\n', "prices.toml"),
        ("[h100]\nprice_per_hour = 35.52\ngpus = 8\n[l4]\nprice_per_hour = 0.5\n", "prices.toml"),
    ],
)
def test_prices_are_read_however_they_were_saved(read, content, name):
    offers = read(content, name).offers
    assert {offer.gpu.id: offer.price_per_gpu_hour for offer in offers} == pytest.approx({"h100-sxm": 4.44, "l4": 0.5})


def test_an_unknown_card_or_a_blank_price_is_left_out_and_told(read):
    prices = read(CSV + "h1000,9\nt4,\n")
    assert len(prices.offers) == 2
    assert "line 4" in prices.warnings[0]
    assert "t4 has no price" in prices.warnings[1]


def test_a_specification_file_is_found_beside_the_prices(read, tmp_path):
    (tmp_path / "mine.toml").write_text('like = "l4"\n')
    offer = read("gpu,price,available,provider\nmine.toml,1,3,Our rack\n").offers[0]
    assert (offer.gpu.id, offer.available, offer.label) == ("mine", 3, "Our rack")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("gpu,price_per_hour\n", "no usable price"),
        ("gpu,price_per_month\nl4,300\n", "not a price for an hour"),
        ("gpu,price,spot price\nl4,1,0.4\n", "Keep one"),
        ("gpu,price\nl4,0,50\n", "line 2 does not have the header's 2 cells, but 3. Quote"),
        ('gpu,price\nl4,"1,250"\n', "line 2: .1,250. is ambiguous: it may mean 1.25 or 1250"),
        ("gpu,price\nl4,$1\nt4,€1\n", "EUR and USD"),
        ("gpu,price\nl4,-1\n", "above 0"),
        ("gpu,price\nl4,300/month\n", "for one hour"),
        ("gpu,price,gpus\nl4,1,0\n", "whole number"),
        ('{"l4": NaN}', "l4 has no price"),
        ('{"l4": 1, "l4": 2}', "repeated"),
        ('{"l4": 1', "not valid JSON"),
        (b"PK\x03\x04", "Save the price file as text"),
        ("gpu,price\n" + "l4,1\n" * 501, "the limit"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)
