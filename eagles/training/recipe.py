"""Everything that can differ between presets. Times are shares of the run, so any length works."""

from pathlib import Path
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from eagles.errors import EaglesError
from eagles.files import read_toml

Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e12)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
Count = Annotated[int, Meta(ge=1)]

ATTRIBUTE_RATES = "position", "log_scale", "rotation", "opacity", "base_colour", "harmonics"
FASTEST_IN_EXTENTS = 0.02  # a position rate above this was meant in pixels

_PACKAGE = Path(__file__).parents[1]
# Inside the package when installed from a wheel, and beside it in a checkout.
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Schedule(Settings, frozen=True):
    """The multiples of an interval that lie strictly between two times."""

    every: Share
    floor: Count = 1  # steps; the interval of a short run is no less
    after: Share = 0.0
    before: Share = 1.0

    def steps(self, total: int) -> range:
        interval = max(round(self.every * total), self.floor)
        return range(
            (round(self.after * total) // interval + 1) * interval, round(self.before * total), interval
        )


NEVER = Schedule(every=1.0, before=0.0)


class Ramp(Settings, frozen=True):
    """Pictures grow to full size along half a cosine."""

    start: Annotated[float, Meta(gt=0, le=1)] = 1.0  # of the full width
    until: Share = 0.0
    antialiased: bool = False  # whether photos are filtered as they shrink


class Rates(Settings, frozen=True):
    """Adam's step sizes, in the attributes' own units."""

    position: Amount  # in scene extents; with a position grid, in pixels
    position_decay: Positive  # the factor by which that falls over the run
    log_scale: Amount
    rotation: Amount
    opacity: Amount
    base_colour: Amount
    harmonics: Amount
    decoder: Amount = 0.0
    in_view: Share = 0.0  # where cameras face less of the scene than this, colours' rates and the budget rise
    every_row: bool = True  # False leaves alone the Gaussians that a view did not draw


class FloatLatents(Settings, frozen=True, tag_field="kind", tag="floats"):
    """No quantization: the latents are the attributes."""

    typical_bytes: ClassVar[float] = 236  # of one Gaussian in the file


class PaperLatents(Settings, frozen=True, tag_field="kind", tag="paper"):
    """Rotation, opacity and higher harmonics are rounded from the first step. The rest stay floats."""

    typical_bytes: ClassVar[float] = 40
    rotation_latents: Annotated[int, Meta(ge=4, le=16)] = 8
    rotation_spread: Positive = 0.01  # of the decoder's first weights
    harmonic_latents: Annotated[int, Meta(ge=1, le=45)] = 16
    harmonic_spread: Positive = 0.0005
    opacity_step: Positive = 0.5


class FullLatents(Settings, frozen=True, tag_field="kind", tag="full"):
    """Every attribute is rounded, late in the run, under a penalty on its bits."""

    rounded_after: Share  # 1 leaves them floats
    position_step: Positive  # pixels, at a typical distance
    log_scale_step: Positive
    rotation_step: Positive
    opacity_step: Positive  # of the logit
    colour_step: Positive  # of the harmonics of band 0
    harmonic_step: Positive
    harmonic_latents: Annotated[int, Meta(ge=1, le=45)]
    rate: Amount  # once rounded: Adam's step size, in rounding steps
    rate_decay: Positive  # the factor by which that falls by the end
    penalty: Amount  # the share of the loss that one more bit for every Gaussian is taken to cost
    harmonic_decay: Amount = 0.0  # before rounding: a pull of the higher harmonics to zero, in the same units
    adaptation: Share = 0.0  # how far each Gaussian's steps follow how much its errors would show
    settling: Share = 0.0  # `RowUpdate.settling` at the end; it grows from 0 as the square of time

    @property
    def typical_bytes(self) -> float:
        return 7.0 if self.rounded_after < 1 else FloatLatents.typical_bytes


class ThresholdGrowth(Settings, frozen=True, tag_field="kind", tag="threshold"):
    """3DGS's densification: clone or split wherever the mean screen gradient is large."""

    rounds: Schedule
    opacity_resets: Schedule
    gradient: Positive = 2e-4  # by screen position, in halves of the picture
    clone_below: Amount = 0.01  # largest scale, in scene extents
    drop_above: Positive = 0.1  # the same, after the first reset
    split_shrink: Positive = 1.6  # by which the halves are smaller
    min_opacity: Share = 0.005  # fainter ones are dropped
    reset_opacity: Annotated[float, Meta(gt=0, lt=1)] = 0.01  # the most that a reset leaves


class BudgetGrowth(Settings, frozen=True, tag_field="kind", tag="budget"):
    """Splits along long axes to more than a budget, and prunes back to it by influence."""

    rounds: Schedule
    gaussians: Count  # for 100 million training pixels; it follows their square root, up to twice this
    overgrowth: Annotated[float, Meta(ge=1, le=10)]  # the peak, in budgets
    grown_by: Share  # when the peak is reached
    pruned_after: Share  # when pruning back to the budget begins
    turnover: Share  # of the Gaussians, replaced in each round until then
    weighted_influence: bool = True  # False prunes by the paper's plain blend weight
    memory: Share = 0.25  # how much of a Gaussian's importance is left after a pass through the photos
    min_opacity: Share = 0.005  # fainter ones are dropped
    floater_doubt: Amount = 2.0  # the power of `Measures.camera_distances` by which importance is discounted
    fading: Share = 0.0  # opacity decay: taken off each in every pass, so that only needed ones stay


class Pruning(Settings, frozen=True):
    """The paper's influence pruning: drops a fixed share, by blend weight since it last did."""

    rounds: Schedule
    share: Annotated[float, Meta(ge=0, lt=1)]


class Correcting(Settings, frozen=True):
    """What is fitted to each training photo."""

    exposure: bool = False  # and the rest of its tone
    poses: bool = False
    blur: bool = False
    transients: bool = False  # such as passers-by, which are masked


class Rounds(Settings, frozen=True):
    """How a run in blocks goes. Between rounds, blocks exchange the Gaussians that they share."""

    coarse: Annotated[float, Meta(ge=0, lt=1)] = 0.1  # of the steps: taken in one piece, before any round
    floats: Count = 8  # rounds before latents are rounded
    rounded: Count = 4  # and after
    # A block's move of a Gaussian counts by this power of its share of the Gaussian's influence.
    # 1 averages the moves, and loses ground; 0 adds them, and overshoots.
    averaging: Share = 0.7


class Recipe(Settings, frozen=True):
    steps: Count
    rates: Rates
    latents: FloatLatents | PaperLatents | FullLatents
    growth: ThresholdGrowth | BudgetGrowth
    harmonic_bands: Schedule  # one more is drawn at each
    ramp: Ramp = Ramp()
    pruning: Pruning | None = None
    corrections: Correcting = Correcting()
    blocks: Rounds = Rounds()
    ssim_weight: Share = 0.2
    square_weight: Amount = 0.0  # of the mean squared error, added to the loss
    antialiased: bool = False  # whether opacity is compensated for the screen-space blur
    near_plane: Positive = 0.01  # while training, in scene units
    backdrop: Annotated[float, Meta(ge=0, le=0.5)] = 0.0  # of the most Gaussians: points added far away
    random_background: bool = False  # for photos without alpha too, so that what they show is opaque
    skybox: bool = False  # and so is what lies just past their edges
    initial_opacity: Annotated[float, Meta(gt=0, lt=1)] = 0.1
    warm_start_rate: Share = 0.3  # the share of `rates` for a run that starts from trained Gaussians
    max_gaussians: Count | None = None
    max_mb: Positive | None = None  # 10^6 bytes

    def __post_init__(self) -> None:
        if not isinstance(self.latents, FullLatents) and self.rates.position > FASTEST_IN_EXTENTS:
            raise ValueError("with these latents, rates.position is in scene extents, such as 1.6e-4")

    def for_warm_start(self, views: int) -> "Recipe":
        """Without what would undo trained Gaussians: the ramp, high rates, overgrowth and opacity resets."""
        scaled = {name: getattr(self.rates, name) * self.warm_start_rate for name in ATTRIBUTE_RATES}
        # Until every photo has been seen, a Gaussian that only some of them show would seem useless.
        rounds = replace(self.growth.rounds, after=min(max(self.growth.rounds.after, views / self.steps), 1))
        growth = replace(self.growth, rounds=rounds)
        if isinstance(growth, ThresholdGrowth):
            growth = replace(growth, opacity_resets=NEVER)
        else:
            growth = replace(growth, overgrowth=1.0)
        ramp = Ramp(antialiased=self.ramp.antialiased)
        return replace(self, rates=replace(self.rates, **scaled), growth=growth, ramp=ramp)


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def load_recipe(preset: str | Path = "default", **changes: Any) -> Recipe:
    """A named preset or a TOML file, with changes such as `steps=2000` or `ramp={"start": 1.0}`."""
    return checked(_merged(_read_preset(str(preset)), changes), Recipe, f"preset {preset}")


def _read_preset(preset: str) -> dict[str, Any]:
    if preset.lower().endswith(".toml"):
        table = read_toml(Path(preset))
    elif preset in preset_names():
        table = read_toml(PRESETS / f"{preset}.toml")
    else:
        raise EaglesError(
            f"there is no preset {preset!r}; choose from {', '.join(preset_names())}, or a .toml file"
        )
    if "base" not in table:
        return table
    base = table.pop("base")
    if base not in preset_names():
        raise EaglesError(f"{preset}: base is {base!r}; choose from {', '.join(preset_names())}")
    return _merged(_read_preset(base), table)


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A table that names a kind replaces the base's, and `false` turns an ingredient off."""
    merged = dict(base)
    for name, value in changes.items():
        if name == "latents" and value is False:
            is_full = merged.get(name, {}).get("kind") == "full"
            merged[name] = merged[name] | {"rounded_after": 1} if is_full else {"kind": "floats"}
        elif name == "growth" and value is False:
            never = {"every": 1.0, "before": 0.0}
            schedules = [key for key in ("rounds", "opacity_resets") if key in merged.get(name, {})]
            merged[name] = merged.get(name, {}) | dict.fromkeys(schedules, never)
        elif name in ("ramp", "pruning", "corrections") and (value is False or value is None):
            merged.pop(name, None)
            if name == "pruning" and merged.get("growth", {}).get("kind") == "budget":
                merged["growth"] = merged["growth"] | {"overgrowth": 1, "turnover": 0}
        elif isinstance(base.get(name), dict) and isinstance(value, dict) and "kind" not in value:
            merged[name] = _merged(base[name], value)
        elif value is not None:
            merged[name] = value
    return merged


def checked[Checked](table: dict[str, Any], kind: type[Checked], source: str) -> Checked:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise EaglesError(f"{source}: {str(error).replace('$.', '')}; correct that setting") from error
