"""Prepares the CPU's kernels for images."""

from mgbcore._ext.core.symbols import derived
from mgbcore._ext.cpu.byte_resample import ByteResampleKernel
from mgbcore._ext.cpu.convolve import ConvolveKernel
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore._ext.cpu.resample import ResampleKernel, RowKernel, SampleKernel
from mgbcore._ext.cpu.roi_pool import BoxesKernel
from mgbcore.kernels.descriptions import BORDERS, Boxes, Convolve, Resample, ResampleBytes, Sample


@derived
def prepare(kernel: Resample | Sample | Convolve | Boxes, nbytes: int) -> PreparedKernel:
    target, first = kernel.target.layout, kernel.sources[0].layout
    match kernel:
        case ResampleBytes():
            return ByteResampleKernel(
                target,
                first,
                kernel.rows,
                kernel.columns,
                kernel.is_down_first,
                kernel.first_row,
                kernel.rows_per_band,
            )
        case Resample():
            taps = kernel.rows, kernel.columns
            return _from_row(ResampleKernel(target, first, nbytes, *taps, kernel.takes_max), kernel)
        case Sample():
            others = [x.aligned(target).layout for x in kernel.sources[1:]]
            colour = others.pop() if kernel.has_colour else None
            index = others.pop() if kernel.has_index else None
            reading = BORDERS.index(kernel.border), kernel.fill, kernel.side
            prepared = SampleKernel(target, first, nbytes, others, index, colour, *reading)
            return _from_row(prepared, kernel)
        case Convolve():
            weight = kernel.sources[1].layout
            return ConvolveKernel(target, first, weight, kernel.down, kernel.across, kernel.adds)
        case Boxes():
            bins, images = (x.layout for x in kernel.bins_and_images)
            bounds = [x.aligned(bins).layout for x in kernel.sources[1:]]
            return BoxesKernel(bins, images, bounds, kernel.action)


def _from_row(prepared: RowKernel, kernel: Resample | Sample) -> RowKernel:
    prepared.first_row, prepared.rows_per_band = kernel.first_row, kernel.rows_per_band
    return prepared
