import sys

from dtkit.show.cli import main

sys.exit(main())
