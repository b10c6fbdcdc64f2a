"""What the Forecast page can be asked about. Each form draws its controls, and reads its question from the URL."""

from collections.abc import Mapping
from typing import Any, ClassVar, get_args

from dash import html

from perfscope.collectors.model_configs.built_in import KNOWN_LLMS
from perfscope.core.errors import InputError
from perfscope.core.ops import KINDS, DType
from perfscope.dashboard import fields
from perfscope.dashboard.address import Address
from perfscope.dashboard.widgets import Child
from perfscope.models.serving.engines import DEFAULT_ENGINE, ENGINES
from perfscope.workflows.forecasting.inline import inline_gpus
from perfscope.workflows.forecasting.llm import LlmQuestion, LlmWorkload
from perfscope.workflows.forecasting.move import RunQuestion
from perfscope.workflows.forecasting.op_list import POSITIONAL, entries_of_arguments
from perfscope.workflows.forecasting.ops import OpsQuestion
from perfscope.workflows.forecasting.question import Question
from perfscope.workflows.runs.shelf import Shelf
from perfscope.workflows.searching.pasted import pasted_config, pasted_text

Figures = Mapping[str, tuple[str, str]]
"""Labels and units, by a record's keys."""

_PASTED = "pasted"


class Form:
    label: ClassVar[str]
    figures: ClassVar[Figures] = {"time_s": ("Time", "s"), "power_w": ("Power", "W"), "energy_j": ("Energy", "J")}
    facts: ClassVar[Figures] = {}
    """Shown in the table only."""

    def __init__(self, shelf: Shelf, address: Address) -> None:
        self.shelf, self.address = shelf, address

    def controls(self) -> list[Child]:
        raise NotImplementedError

    def question(self, **changes: int) -> Question | None:
        """``None`` until enough is filled in. ``changes`` replace some of the `sizes`."""
        raise NotImplementedError

    def sizes(self) -> dict[str, str]:
        """What a sweep can vary, as it stands in the form."""
        return {}


class OpForm(Form):
    label = "Operator"
    facts: ClassVar[Figures] = {"bound": ("Bound", "")}

    def controls(self) -> list[Child]:
        return [
            fields.row(
                fields.one("op", "Operator", list(POSITIONAL), self._kind),
                *(fields.text(self.address, key, key, usual) for key, usual in self._usual.items()),
                fields.one("dtype", "Data type", get_args(DType), self.address.text("dtype"), blank=self._dtype),
                fields.text(self.address, "more", "Other fields", hint="timing=eager backward=true", css="wide"),
            )
        ]

    def question(self, **changes: int) -> Question:
        given = {key: self.address.text(key, usual) for key, usual in self._usual.items()}
        named = {"dtype": self.address.text("dtype")} | {key: str(n) for key, n in changes.items() if key not in given}
        words = [str(changes.get(key, word)) for key, word in given.items()] + self.address.text("more").split()
        words += [f"{key}={word}" for key, word in named.items() if word]
        return OpsQuestion(entries_of_arguments([self._kind, *words], {}))

    def sizes(self) -> dict[str, str]:
        given = {key: self.address.text(key, usual) for key, usual in self._usual.items() if key != "kind"}
        return given | ({"batch": "1"} if self._kind == "matmul" else {})

    @property
    def _kind(self) -> str:
        return self.address.choice("op", POSITIONAL)

    @property
    def _dtype(self) -> str:
        return {"copy": "none", "kernel": "fp32"}.get(self._kind, "bf16")

    @property
    def _usual(self) -> dict[str, str]:
        return {field: str(value) for field, value in KINDS[self._kind].example.items()}


class LlmForm(Form):
    label = "LLM"
    figures: ClassVar[Figures] = {
        "ttft_s": ("Time to first token", "s"),
        "itl_s": ("Time between tokens", "s"),
        "tokens_per_s": ("Tokens a second", "#"),
        "power_w": ("Power of each GPU", "W"),
        "energy_per_token_j": ("Energy a token", "J"),
    }
    facts: ClassVar[Figures] = {"time_s": ("Whole batch", "s"), "memory_bytes": ("Memory", "B")}
    _SIZES: ClassVar = {
        "batch": ("Batch", "16"),
        "input_tokens": ("Input tokens", "1024"),
        "output_tokens": ("Output tokens", "256"),
        "tensor_parallel": ("Tensor parallel", "1"),
    }

    def controls(self) -> list[Child]:
        address, models = self.address, {name: name for name in KNOWN_LLMS} | {_PASTED: "Your config.json"}
        types = ["fp8", "int8", "fp4", "w8a16", "w4a16", "none"]
        first = fields.row(
            fields.one("model", "Model", models, self._model, css="medium"),
            *(fields.text(address, key, label, usual) for key, (label, usual) in self._SIZES.items()),
            fields.one("quantization", "Quantisation", types, address.text("quantization"), blank="the config's"),
            fields.one("engine", "Engine", list(ENGINES), address.text("engine", DEFAULT_ENGINE.name)),
            fields.one("load", "Load", ["batch", "server"], address.text("load", "batch")),
        )
        if self._model != _PASTED:
            return [first]
        example, content = '{"model_type": "llama", "hidden_size": 4096, ...}', pasted_text(address.text("config"))
        return [first, fields.paste("config", "The model's config.json", "Use this config", example, content)]

    def question(self, **changes: int) -> Question | None:
        if self._model == _PASTED and not self.address.text("config"):
            return None
        if self._model not in (*KNOWN_LLMS, _PASTED):
            raise InputError(f"{self._model[:80]!r} is not a model on this page. Choose one, or paste its config.json.")
        config = KNOWN_LLMS.get(self._model) or pasted_config(self.address.text("config"))
        given: dict[str, Any] = {key: self.address.text(key, usual) for key, (_, usual) in self._SIZES.items()}
        given |= {key: self.address.text(key) for key in ("quantization", "engine", "load") if self.address.text(key)}
        return LlmQuestion(LlmWorkload.from_dict({"model": config, **given, **changes}, folder=None))

    def sizes(self) -> dict[str, str]:
        return {
            key: self.address.text(key, usual) for key, (_, usual) in self._SIZES.items() if key != "tensor_parallel"
        }

    @property
    def _model(self) -> str:
        return self.address.text("model", next(iter(KNOWN_LLMS)))


class RunForm(Form):
    label = "Run"
    figures: ClassVar[Figures] = {"kernel_time_s": ("Kernel time", "s"), **Form.figures, "time_s": ("Wall time", "s")}
    facts: ClassVar[Figures] = {"busy_fraction": ("GPU busy", "%")}

    def controls(self) -> list[Child]:
        if not (names := self.shelf.names()):
            return [html.P(["There are no runs yet. ", html.A("Bring one in, or open the example.", href="/runs")])]
        card = self.address.text("measured_on")
        return [
            fields.row(
                fields.one("run", "Run", names, self.address.text("run"), css="wide"),
                fields.one(
                    "measured_on", "Measured on (--from)", fields.gpus(), card, blank="as it says", css="medium"
                ),
            )
        ]

    def question(self, **changes: int) -> Question | None:
        if not (names := self.address.texts("run")):
            return None
        run, card = self.shelf.open(names[0]), self.address.text("measured_on")
        return RunQuestion.of(run.report.run, run.name, inline_gpus(card)[0]) if card else run.question


FORMS: dict[str, type[Form]] = {"op": OpForm, "llm": LlmForm, "run": RunForm}
