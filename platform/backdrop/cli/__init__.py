"""The command line. `commands` declares the options, and each command has a module."""

from backdrop.cli.commands import main

__all__ = ["main"]
