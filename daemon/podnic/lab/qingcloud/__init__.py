"""A stand-in for the QingCloud API, written from its documentation. It is not the real thing."""
