"""How a `Tensor` meets Python and other libraries: methods, DLPack, pickles, the Array API."""
