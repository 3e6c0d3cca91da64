"""`python -m podnic`."""

from podnic.cli.main import main

main()
