"""All that changes during training, and the one function that adds, drops and reorders Gaussians."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from itertools import count
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from eagles.maths.geometry import morton_codes
from eagles.maths.precision import full_precision
from eagles.model.gaussians import (
    ATTRIBUTES,
    BASE_COLOUR,
    HIGHER_HARMONICS,
    LOG_SCALE,
    OPACITY_LOGIT,
    POSITION,
    ROTATION,
    Gaussians,
    Metadata,
)
from eagles.model.latents import Decoder, LatentGaussians
from eagles.raster.contract import Statistic
from eagles.training.extensions import Extension, Saved
from eagles.training.measures import Measures

ORDER_CELLS = 1024  # to the contraction's radius
COLUMNS = {
    "positions": POSITION,
    "log_scales": LOG_SCALE,
    "rotations": ROTATION,
    "opacity_logits": OPACITY_LOGIT,
    "base_colours": BASE_COLOUR,
}


class RandomStream(IntEnum):
    """What a random number is for."""

    POINTS, VIEWS, BACKGROUND, SPLITS, EXTENSIONS = range(5)


@dataclass(eq=False)
class State:
    ROW_TABLES: ClassVar = "latents", "first_moments", "second_moments", "statistics"

    measures: Measures
    seed: int
    contracted: bool  # whether decoded positions are in `measures.contraction`

    latents: Tensor  # [N, D]
    first_moments: Tensor  # [N, D]
    second_moments: Tensor  # [N, D]
    statistics: Tensor  # [N, 5], by `Statistic`

    rounded: Tensor  # [D] bool
    owners: Tensor  # [D] the place in ATTRIBUTES of what each latent is for
    # [D + 2, A]: a basis, a gain for each attribute, and the bias. The weight is the basis times the gains.
    decoder: Tensor
    decoder_rates: Tensor  # [D + 2, A] 0 where it is fixed
    decoder_first_moments: Tensor  # [D + 2, A]
    decoder_second_moments: Tensor  # [D + 2, A]

    recent_loss: Tensor  # [] a running mean of the photometric loss
    step: int = 0  # the last one taken, counting from 1
    adam_start: int = 0  # the step after which the moments began
    seconds: float = 0.0
    late_steps: int = 0  # that overflowed a recorded step's capacity on a GPU, and were taken again
    antialiased: bool = False
    is_warm_start: bool = False  # whether it began from trained Gaussians
    stride: float | None = None  # of a block: how many steps of a run in one piece each of its own is worth

    metadata: Metadata = field(default_factory=Metadata)  # of the scene, for the file
    extensions: dict[str, Extension] = field(default_factory=dict)  # loss terms and strategies, by name
    restored: dict[str, Saved] = field(
        default_factory=dict
    )  # their states in a checkpoint, until they take them
    _fixed_decoder: Decoder | None = None  # kept, since a back end examines each new one

    @classmethod
    def of(cls, coded: "Coded", measures: Measures, seed: int, contracted: bool) -> Self:
        fields = coded.fields()
        statistics = fields["latents"].new_zeros(len(fields["latents"]), len(Statistic))
        return cls(
            measures, seed, contracted, **fields, statistics=statistics, recent_loss=statistics.new_zeros(())
        )

    @property
    def device(self) -> torch.device:
        return self.latents.device

    @property
    def importance(self) -> Tensor:  # [N]
        """Recent influence, weighted by contrast with what lies behind: an estimate of what removal costs."""
        return self.statistics[:, Statistic.IMPORTANCE]

    def __len__(self) -> int:
        return len(self.latents)

    def tables(self) -> tuple[Tensor, ...]:
        """Whenever any of the state's tensors is replaced, one of these is."""
        return self.latents, self.first_moments, self.second_moments, self.statistics, self.decoder

    def with_rows(self, rows: Tensor) -> Self:
        """A copy of those rows, which shares the rest and has no extensions."""
        tables: dict[str, Any] = {name: getattr(self, name)[rows] for name in self.ROW_TABLES}
        return replace(self, **tables, extensions={}, restored={}, _fixed_decoder=None)

    def recode(self, coded: "Coded") -> None:
        """The same Gaussians in other latents. Adam starts afresh."""
        self.replace(coded.fields())
        self.adam_start = self.step

    def replace(self, tensors: dict[str, Tensor]) -> None:
        vars(self).update(tensors, _fixed_decoder=None)
        vars(self).pop("_shape_latents", None)

    def model(self) -> LatentGaussians:
        decoder = self._fixed_decoder
        if decoder is None:
            basis, gains, bias = self.decoder[:-2], self.decoder[-2], self.decoder[-1]
            contraction = self.measures.contraction if self.contracted else None
            decoder = Decoder(basis * gains, bias, self.rounded, contraction)
            self._fixed_decoder = None if self.decoder.requires_grad else decoder
        return LatentGaussians(self.latents, decoder, self.antialiased)

    @torch.no_grad()
    def gaussians(self, rows: Tensor | slice = slice(None)) -> Gaussians:
        return replace(self.model(), latents=self.latents[rows]).decode()

    @torch.no_grad()
    def shapes(self, rows: Tensor | slice = slice(None)) -> Gaussians:
        """Without the higher harmonics, which are most of the work and the memory."""
        model = self.shape_model()
        return replace(model, latents=model.latents[rows]).decode()

    def shape_model(self) -> LatentGaussians:
        decoder, shown, used = self.model().decoder, slice(HIGHER_HARMONICS.start), slice(self._shape_latents)
        decoder = replace(
            decoder,
            weight=decoder.weight[used, shown],
            bias=decoder.bias[shown],
            rounded=decoder.rounded[used],
        )
        return LatentGaussians(self.latents[:, used], decoder, self.antialiased)

    @cached_property
    def _shape_latents(self) -> int:
        """Kept, as counting them waits for a GPU."""
        return int((~self.latents_of(HIGHER_HARMONICS)).sum())

    def children(self, parents: Tensor, inheritance: float = 0.0, **attributes: Tensor) -> "Children":
        """Copies of those rows for `edit_rows`, with new values of the attributes that `COLUMNS` names."""
        return Children(parents, self._with(self.latents[parents], attributes), inheritance)

    def update(self, rows: Tensor | slice = slice(None), **attributes: Tensor) -> None:
        """Gives those rows new values of the attributes, in place. Adam's moments stay."""
        latents = self._with(self.latents[rows], attributes)
        if not isinstance(rows, slice):  # a slice is a view
            self.latents[rows] = latents

    def _with(self, latents: Tensor, attributes: dict[str, Tensor]) -> Tensor:
        for name, values in attributes.items():
            if name not in COLUMNS:
                raise TypeError(f"a Gaussian has no {name}; choose from {', '.join(COLUMNS)}")
            self.assign(latents, COLUMNS[name], values[:, None] if values.dim() == 1 else values)
        return latents

    @torch.no_grad()
    @full_precision()
    def assign(self, latents: Tensor, attribute: slice, values: Tensor) -> None:
        """Sets the latents of one attribute, in place, to those that decode to `values` before rounding."""
        decoder = self.model().decoder
        if attribute == POSITION and decoder.contraction is not None:
            values = decoder.contraction.contract(values)
        own = self.latents_of(attribute) & ~decoder.unweighted
        latents[:, own] = (values - decoder.bias[attribute]) @ torch.linalg.pinv(
            decoder.weight[own, attribute]
        )

    def latents_of(self, attribute: slice) -> Tensor:  # [D] bool
        return self.owners == ATTRIBUTES.index(attribute)

    def random(
        self, purpose: RandomStream = RandomStream.EXTENSIONS, index: int | None = None
    ) -> np.random.Generator:
        """Depends only on the seed and the step (or `index`), so a checkpoint needs no random state."""
        return np.random.default_rng([self.seed, purpose, self.step if index is None else index])

    def edit_rows(self, kept: Tensor, children: "Children | None" = None) -> None:
        """Keeps the rows where `kept` is true, adds `children`, and puts neighbours in space side by side."""
        sources, new_latents = kept.nonzero()[:, 0], self.latents[:0]
        keys, survivors = self._spatial_keys(self.latents)[sources], len(sources)
        if children is not None:
            sources, new_latents = torch.cat([sources, children.parents]), children.latents
            keys = torch.cat([keys, self._spatial_keys(new_latents)])
        order = keys.argsort(stable=True)[int((keys < 0).sum()) :]
        if not len(order):  # training can recover from bad Gaussians, but not from none
            return
        sources, is_child = sources[order], (order >= survivors).nonzero()[:, 0]
        self.latents = self.latents.index_select(0, sources)  # one table at a time, to spare memory
        self.latents[is_child] = new_latents[order[is_child] - survivors]
        self.first_moments = self.first_moments.index_select(0, sources)
        self.second_moments = self.second_moments.index_select(0, sources)
        self.statistics = self.statistics.index_select(0, sources)
        for extension in self.extensions.values():
            extension.follow_rows(sources, order >= survivors)
        if children is not None:
            self.first_moments[is_child] = 0
            self.second_moments[is_child] *= children.inheritance
            self.statistics[is_child] *= children.inheritance / 2

    def add(self, extension: Extension) -> str:
        """Returns its name: that of its class, numbered if there are several."""
        kind = type(extension).__name__
        name = next(
            each for n in count(1) if (each := f"{kind} {n}".removesuffix(" 1")) not in self.extensions
        )
        self.extensions[name] = extension
        return name

    def name_of(self, extension: Extension) -> str:
        return next(name for name, each in self.extensions.items() if each is extension)

    def find[Found: Extension](self, kind: type[Found]) -> Found:
        """The first loss term or strategy of that class."""
        return next(each for each in self.extensions.values() if isinstance(each, kind))

    def extension_states(self) -> dict[str, Saved]:
        return self.restored | {name: each.state_dict() for name, each in self.extensions.items()}

    @torch.no_grad()
    @full_precision()
    def _spatial_keys(self, latents: Tensor) -> Tensor:
        """Negative for the rows that are not finite."""
        decoder = self.model().decoder
        positions = latents[:, POSITION] @ decoder.weight[POSITION, POSITION] + decoder.bias[POSITION]
        if not self.contracted:
            positions = self.measures.contraction.contract(positions)
        cells = ((positions.nan_to_num().clamp(-2, 2) + 2) * ORDER_CELLS).long()
        return morton_codes(cells).where(latents.sum(1).isfinite(), -1)


@dataclass(frozen=True)
class Children:
    parents: Tensor  # [M] rows
    latents: Tensor  # [M, D]
    inheritance: float  # 1 to carry on from the parent's second moments and half its statistics, 0 not to


@dataclass(frozen=True)
class Block:
    """One attribute's latents and its part of the decoder."""

    attribute: slice
    latents: Tensor  # [N, d]
    basis: Tensor  # [d, a]
    bias: Tensor | float = 0.0  # [a]
    gains: Tensor | float = 1.0  # [a]
    rounded: bool = False
    basis_rate: Tensor | float = 0.0  # [d, a]
    gain_rate: float = 0.0
    bias_rate: float = 0.0


@dataclass(frozen=True)
class Coded:
    """Blocks that cover every attribute. Their order is that of the latents, and so of the file.

    The position comes first, and the higher harmonics last.
    """

    blocks: list[Block]

    @property
    def latents(self) -> Tensor:
        return torch.cat([block.latents for block in self.blocks], dim=1)

    def fields(self) -> dict[str, Any]:
        latents = self.latents
        decoder = latents.new_zeros(latents.shape[1] + 2, sum(block.basis.shape[1] for block in self.blocks))
        rates, rounded = torch.zeros_like(decoder), torch.zeros_like(latents[0], dtype=torch.bool)
        owners, first = torch.zeros_like(rounded, dtype=torch.int64), 0
        for block in self.blocks:
            own = slice(first, first := first + len(block.basis))
            rounded[own], owners[own] = block.rounded, ATTRIBUTES.index(block.attribute)
            decoder[own, block.attribute], rates[own, block.attribute] = block.basis, block.basis_rate
            decoder[-2, block.attribute], rates[-2, block.attribute] = block.gains, block.gain_rate
            decoder[-1, block.attribute], rates[-1, block.attribute] = block.bias, block.bias_rate
        return {
            "latents": latents,
            "first_moments": torch.zeros_like(latents),
            "second_moments": torch.zeros_like(latents),
            "rounded": rounded,
            "owners": owners,
            "decoder": decoder.requires_grad_(bool(rates.any())),
            "decoder_rates": rates,
            "decoder_first_moments": torch.zeros_like(rates),
            "decoder_second_moments": torch.zeros_like(rates),
        }
