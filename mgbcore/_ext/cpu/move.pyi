# This module serves other Cython modules only.
