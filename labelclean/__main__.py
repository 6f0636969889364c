"""`python -m labelclean`."""

from labelclean.cli.app import main

main()
