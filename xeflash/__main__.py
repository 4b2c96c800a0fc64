"""`python -m xeflash` is the `xeflash` command."""

import sys

from .cli import main

sys.exit(main())
