import sys

from letgo._cli.main import main

sys.exit(main())
