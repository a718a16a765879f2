import sys

from pytest_npudebug.cli import main

sys.exit(main())
