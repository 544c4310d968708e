"""The HTTP server of `cbgym serve`. It needs the extra `serve`."""
