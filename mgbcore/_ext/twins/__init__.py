"""The hooks that the functions of `mgbcore.twins` call."""
