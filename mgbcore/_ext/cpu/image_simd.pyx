"""Gives Cython the vector routines that resample, sample and convolve images."""

from mgbcore._ext.cpu.simd cimport level_index

cdef extern from "cpu/image_simd/routines.h":
    const WindowRoutines* mgb_window_level(int index)


cdef const WindowRoutines* window_routines() noexcept:
    return mgb_window_level(level_index())


cdef Images images_of(TensorLayout layout) noexcept:
    """Describes a layout for C. It has four axes, or five of which the second counts groups."""
    cdef const Py_ssize_t* n = layout.lengths + layout.ndim - 3
    cdef const Py_ssize_t* step = layout.strides + layout.ndim - 3
    cdef bint has_groups = layout.ndim == 5
    return Images(
        Axes(layout.lengths[0], layout.lengths[1] if has_groups else 1, n[0], n[1], n[2]),
        Axes(layout.strides[0], layout.strides[1] if has_groups else 0, step[0], step[1], step[2]),
        False,
    )
