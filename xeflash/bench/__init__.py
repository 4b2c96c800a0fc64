"""The benchmark harness behind `xeflash bench`. Its method is in docs/cli.md."""
