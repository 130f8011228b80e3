"""The model card: what a model needs of its input, and what is done to its output.

Weights and ONNX files store the card as the same JSON. A field that has a description is also a flag of `train`,
`ablate`, `val`, `predict` and `export`, and a keyword of `load`. Its default is what a new run stores.
"""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt, create_model

from detector.config.class_mapping import ClassMapping
from detector.config.plan import shown
from detector.config.schema import Schema
from detector.errors import UserError
from detector.ops.categories import Category
from detector.runtime import limits

USUAL_MAX_DET = 300
USUAL_VOTERS = 500  # More gained no AP on images of up to 50 objects, and each costs a column of the voting matrices.
USUAL_CONF = 0.25
MIN_TILE = 32
IOU_WITHOUT_NMS = "--iou is the threshold of NMS, and this model runs without it. Add --nms, or leave it out."

# How images of more than 8 bits become 8. None keeps the top 8 of 16 bits. A pair holds the values that become black
# and white. "image" stretches each image over its own range. 8-bit images are the same under all three.
PixelRange = tuple[float, float] | Literal["image"] | None


def _unlisted(value: object) -> object:
    """The command line gives `--pixel-range image` as a list of one word."""
    return "image" if value == ["image"] else value


def _rising(pixel_range: PixelRange) -> PixelRange:
    if isinstance(pixel_range, tuple) and pixel_range[0] >= pixel_range[1]:
        raise ValueError("the value for black must be below the value for white")
    return pixel_range


def _large_enough(tile: int) -> int:
    if 0 < tile < MIN_TILE:
        raise ValueError(f"a tile has at least {MIN_TILE} px, or 0 for none")
    return tile


class Preprocess(Schema):
    """How an image becomes the network's input."""

    rect: bool = Field(
        default=True, description="keep each image's shape and pad it only to the stride, not to a square"
    )
    reduce_jpeg: bool = Field(default=True, description="decode large JPEGs at a reduced size, which is faster")
    tile: Annotated[int, AfterValidator(_large_enough)] = Field(
        default=0,
        ge=0,
        le=limits.IMAGE_SIDE,
        description="cut images into overlapping tiles of this many pixels, for small objects; 0 for no tiles",
    )
    pixel_range: Annotated[PixelRange, BeforeValidator(_unlisted), AfterValidator(_rising)] = Field(
        default=None,
        description="for images of over 8 bits: the two values that become black and white, or `image` to stretch each",
    )


class Postprocess(Schema):
    """How the network's scores become detections."""

    nms: bool = Field(default=True, description="predict with NMS; false uses the head's NMS-free branch")
    iou: float = Field(default=0.6, gt=0, le=1, description="the IoU above which NMS removes the weaker of two boxes")
    agnostic: bool = Field(
        default=False, description="class-agnostic NMS, which also removes overlapping boxes of other classes"
    )
    max_det: PositiveInt = Field(default=USUAL_MAX_DET, description="maximum detections in an image")
    multi_label: bool = True  # whether NMS sees every class of an anchor, or only its best
    voters: NonNegativeInt = USUAL_VOTERS  # the best candidates, which vote on the boxes that NMS keeps


Score = Annotated[float, Field(ge=0, le=1)]


class Thresholds(Schema):
    """The lowest scores that `predict` keeps. They are chosen on validation images."""

    overall: Score = USUAL_CONF
    by_class: dict[str, Score] = {}  # by name, for the classes that had enough boxes

    def of(self, classes: Iterable[Category]) -> list[float]:
        return [self.by_class.get(category.name, self.overall) for category in classes]


class ModelCard(Schema):
    classes: list[Category]
    imgsz: tuple[PositiveInt, PositiveInt]  # height and width
    preprocess: Preprocess = Preprocess()
    postprocess: Postprocess = Postprocess()
    thresholds: Thresholds = Thresholds()
    pretrained: bool = False  # whether they descend from another project's weights, and so from a large data set
    family: str | None = None  # that project's, as `weights.families` names it
    trained_on: str = ""  # the images that these weights and their ancestors saw, as `data.splitting` encodes them
    mapping: ClassMapping = ClassMapping()  # from the classes of their data's label files to their own

    def card(self) -> "ModelCard":
        """The card alone, of a file's header that extends it."""
        return ModelCard(**{name: getattr(self, name) for name in ModelCard.model_fields})

    @property
    def options(self) -> dict[str, Any]:
        """Of pre- and post-processing."""
        return dict(self.preprocess) | dict(self.postprocess)

    def with_options(self, **options: Any) -> Self:
        """A copy with fields of `Preprocess` and `Postprocess` replaced."""
        preprocess = {name: options.pop(name) for name in Preprocess.model_fields if name in options}
        postprocess = {name: options.pop(name) for name in Postprocess.model_fields if name in options}
        if options:
            raise TypeError(f"A model card has no option {min(options)}.")
        parts = {
            "preprocess": self.preprocess.model_copy(update=preprocess),
            "postprocess": self.postprocess.model_copy(update=postprocess),
        }
        return self.model_copy(update=parts)

    def with_flags(self, settings: Iterable[tuple[str, Any]]) -> Self:
        """A copy with the card's flags that a command was given."""
        flags = given_flags(settings)
        card = self.with_options(**flags)
        if "iou" in flags and not card.postprocess.nms and not card.preprocess.tile:
            raise UserError(IOU_WITHOUT_NMS)
        if card.postprocess.nms != self.postprocess.nms:  # the other branch has scores of its own
            return card.model_copy(update={"thresholds": Thresholds()})
        return card


OPTIONS = dict(Preprocess()) | dict(Postprocess())  # each with its default


def _default_of_new_run(name: str) -> str:
    may_follow_data = name in ("tile", "pixel_range", "max_det")
    others = "the pretrained weights store or the data needs" if may_follow_data else "the pretrained weights store"
    return f"{shown(OPTIONS[name])}, or what {others}"


def _flags(default_of: Callable[[str], str]) -> type[Schema]:
    """Each is None unless it is given. `default_of` says what then happens, for the help."""
    flags: dict[str, Any] = {}
    for part in (Preprocess, Postprocess):
        for name, field in part.model_fields.items():
            if field.description:
                checked: Any = field.rebuild_annotation()
                description = f"{field.description} (default: {default_of(name)})"
                flags[name] = checked | None, Field(default=None, description=description)
    return create_model("CardFlags", __base__=Schema, **flags)


CardFlags: Any = _flags(lambda _: "what the weights store")
NewRunCardFlags: Any = _flags(_default_of_new_run)


def given_flags(settings: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in settings if name in CardFlags.model_fields and value is not None}
