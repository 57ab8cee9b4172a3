"""The hooks that twins call, and the watcher that the hooks report to."""
