"""Prepares the CPU's kernels for images."""

from mgbcore._ext.cpu.convolve import ConvolveKernel
from mgbcore._ext.cpu.kernel import PreparedKernel
from mgbcore._ext.cpu.resample import ResampleKernel, SampleKernel
from mgbcore._ext.cpu.roi_pool import BoxesKernel
from mgbcore.kernels.descriptions import BORDERS, Boxes, Convolve, Resample, Sample


def prepare(kernel: Resample | Sample | Convolve | Boxes, nbytes: int) -> PreparedKernel:
    target, first = kernel.target.layout, kernel.sources[0].layout
    match kernel:
        case Resample():
            return ResampleKernel(
                target, first, nbytes, kernel.rows, kernel.columns, kernel.takes_max
            )
        case Sample():
            others = [x.aligned(target).layout for x in kernel.sources[1:]]
            index = others.pop() if kernel.has_index else None
            reading = BORDERS.index(kernel.border), kernel.fill, kernel.is_linear
            return SampleKernel(target, first, nbytes, others, index, *reading)
        case Convolve():
            weight = kernel.sources[1].layout
            return ConvolveKernel(target, first, weight, kernel.down, kernel.across)
        case Boxes():
            bins, images = (x.layout for x in kernel.bins_and_images)
            bounds = [x.aligned(bins).layout for x in kernel.sources[1:]]
            return BoxesKernel(bins, images, bounds, kernel.action)
