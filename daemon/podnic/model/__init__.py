"""Objects, validation, address arithmetic and claim transitions. No I/O."""
