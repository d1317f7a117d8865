import sys

from codeact.cli import main

sys.exit(main())
