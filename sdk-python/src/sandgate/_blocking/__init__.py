"""The blocking client. All but `transport` and `concurrency` is generated from `_async`."""
