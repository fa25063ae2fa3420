"""What `plain` does, as a few Triton kernels, because a step on a GPU is bound by its launches."""

from eagles.raster.cuda.fused.activation import activate
from eagles.raster.cuda.fused.loss import photometric_loss
from eagles.raster.cuda.fused.rows import Rows
from eagles.raster.cuda.fused.statistics import tally

__all__ = ["Rows", "activate", "photometric_loss", "tally"]
