"""Messages and stubs generated from the proto files, for calls that the client does not wrap."""
