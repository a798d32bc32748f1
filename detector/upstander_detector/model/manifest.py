"""What an export's `format.json` holds: all that a reader needs beside the graph and tokenisers."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from upstander_common.formats.stored import Format
from upstander_common.plan.learning import Labels, Steps
from upstander_common.settings import Settings, unstored_default
from upstander_detector.evaluation.calibration import Calibration
from upstander_detector.model.rules import Rules

GRAPH = "model.onnx"
MANIFEST = "format.json"
OUTPUT, ATTRIBUTES = "logits", "attributes"
TONE, FIRST_ONLY = "tone", "first_only"


def token_inputs(member: str) -> tuple[str, str]:
    return f"{member}.input_ids", f"{member}.attention_mask"


class ExportedMember(Settings):
    name: Annotated[str, Field(pattern=r"^[\w-]+$")]
    max_tokens: int = Field(gt=4)

    @property
    def tokeniser(self) -> str:
        return f"{self.name}.tokenizer.json"

    @property
    def inputs(self) -> tuple[str, str]:
        return token_inputs(self.name)


class Manifest(Settings):
    format: Literal["onnx"] = "onnx"
    format_version: Literal[1] = 1
    fingerprint: str
    int8: bool
    labels: Labels
    harmless: Labels
    threshold: float = Field(gt=0, lt=1)
    members: tuple[ExportedMember, ...] = Field(min_length=1)
    calibration: Calibration | None = None
    preprocess: Steps = unstored_default(())
    tone: bool = unstored_default(False)
    attributes: tuple[str, ...] = unstored_default(())
    languages: tuple[str, ...] = unstored_default(("en",))
    rules: Rules = unstored_default(Rules())
    model: str = unstored_default("")
    """The id of the model that was exported."""
    sha256: dict[str, str] | None = None

    @property
    def files(self) -> list[str]:
        return [GRAPH, *(member.tokeniser for member in self.members)]

    @property
    def outputs(self) -> list[str]:
        return [OUTPUT, ATTRIBUTES] if self.attributes else [OUTPUT]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not set(self.harmless) < set(self.labels):
            raise ValueError("the harmless labels must be some of the labels.")
        return self


def read_manifest(folder: Path) -> Manifest:
    return Manifest.parse(Format.EXPORT.read(folder / MANIFEST), folder / MANIFEST)
