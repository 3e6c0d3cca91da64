"""One module per command, each with a register(app). They import lazily to keep --help fast."""
