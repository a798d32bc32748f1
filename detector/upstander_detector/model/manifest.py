"""What an export's `format.json` holds: all that a reader needs beside the graph and tokenisers."""

import json
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from upstander_common.errors import UpstanderError
from upstander_common.plan.learning import Labels, Steps
from upstander_common.settings import Settings, unstored_default
from upstander_detector.evaluation.calibration import Calibration

GRAPH = "model.onnx"
MANIFEST = "format.json"
OUTPUT, ATTRIBUTES = "logits", "attributes"
TONE = "tone"
FORMAT = 1


class ExportedMember(Settings):
    name: Annotated[str, Field(pattern=r"^[\w-]+$")]
    max_tokens: int = Field(gt=4)

    @property
    def tokeniser(self) -> str:
        return f"{self.name}.tokenizer.json"

    @property
    def inputs(self) -> tuple[str, str]:
        return f"{self.name}.input_ids", f"{self.name}.attention_mask"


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


def is_export(folder: Path) -> bool:
    return (folder / GRAPH).exists() or any(folder.glob("*.tokenizer.json"))


def read_manifest(folder: Path) -> Manifest:
    try:
        values = json.loads((folder / MANIFEST).read_bytes())
        version = values["format_version"]
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise damaged(folder, error) from None
    if version != FORMAT:
        raise UpstanderError(
            f"{folder} has export format {version}, and this Upstander reads {FORMAT}. "
            "Upgrade Upstander."
        )
    return Manifest.parse(values, folder / MANIFEST)


def damaged(folder: Path, cause: object) -> UpstanderError:
    line = str(cause).strip().partition("\n")[0][:200]
    return UpstanderError(f"{folder} is damaged ({line}). Copy or export the model again.")
