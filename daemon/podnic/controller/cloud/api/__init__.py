"""A small client for the part of the QingCloud API that handles NICs."""
