"""The operators: one class each, beside its public function."""
